"""`python main.py ...` in a checkout is the same program as `placerec ...` once installed."""

from placerec.cli import main

if __name__ == "__main__":
    main()
