PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup demo lint test test-full bench

setup: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --requirement requirements.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/python main.py fit --config configs/overlap_transformer_demo.yaml
	$(BIN)/python main.py test
	$(BIN)/python main.py map data/demo --drive 00 --frames 0:400 --out runs/demo.map --overwrite
	$(BIN)/python main.py locate runs/demo.map data/demo/sequences/00/velodyne/000450.bin

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One thread a worker: with more, the workers spend their time waiting for each other.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile -m "not slow and not gpu"

# Also runs the notebooks, and the demo from clean installs of the wheel and the git URL.
test-full: test
	$(BIN)/pytest -m "slow and not gpu"

# DATA holds the real samples that docs/performance.md lists.
DATA ?= data
SCAN = $(DATA)/kitti/sequences/00/velodyne/000000.bin

bench: setup
	$(BIN)/python benchmarks/bench_overlap_transformer.py $(DATA)/kitti $(DATA)/kitti_drive
	$(BIN)/python benchmarks/bench_clav.py $(DATA)/kitti
	$(BIN)/python benchmarks/bench_reranking.py
	$(BIN)/python benchmarks/bench_locate.py $(DATA)
	$(BIN)/python benchmarks/bench_weather.py $(SCAN)
	$(BIN)/python benchmarks/bench_reading.py $(SCAN)
	$(BIN)/python benchmarks/bench_indexing.py
