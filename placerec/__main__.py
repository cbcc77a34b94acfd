"""`python -m placerec`, by which `reproduce` starts its trainings."""

from placerec.cli import main

if __name__ == "__main__":
    main()
