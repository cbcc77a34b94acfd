PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
FAISS_GPU := faiss-gpu==1.15.1
# For `reproduce`, the folder of the datasets. For `bench`, that of the real samples which docs/performance.md lists.
DATA ?= data

.PHONY: setup demo lint test test-full test-gpu reproduce bench bench-gpu

# faiss-cpu and faiss-gpu own the same folder, so one must go before the other comes.
setup: $(INSTALLED)
ifeq ($(GPU),1)
	$(BIN)/python -m pip uninstall --yes faiss-cpu faiss-gpu
	$(BIN)/python -m pip install $(FAISS_GPU)
endif

$(INSTALLED): requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip uninstall --quiet --quiet --yes faiss-gpu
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
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

test: lint
	$(PYTEST) -m "not slow and not gpu"

# The notebooks, the demo from clean installs of the wheel and the git URL, and the longer rounds of other tests.
test-full: setup
	$(PYTEST) -m "slow and not gpu"

test-gpu: setup
	$(BIN)/pytest -m gpu

reproduce: setup
	$(BIN)/python main.py reproduce "$(DATA)" $(OPTIONS)

bench: setup
	$(BIN)/python benchmarks/bench_limits.py
	$(BIN)/python benchmarks/bench_scans.py
	$(BIN)/python benchmarks/bench_commands.py
	$(BIN)/python benchmarks/bench_training.py
	$(BIN)/python benchmarks/bench_loaders.py
	$(BIN)/python benchmarks/bench_large_maps.py --data "$(DATA)"
	$(BIN)/python benchmarks/bench_export.py
	$(BIN)/python benchmarks/bench_indexing.py
	$(BIN)/python benchmarks/bench_reranking.py
	$(BIN)/python benchmarks/bench_overlap_transformer.py "$(DATA)/kitti" "$(DATA)/kitti_drive"
	$(BIN)/python benchmarks/bench_clav.py "$(DATA)/kitti"
	$(BIN)/python benchmarks/bench_evaluation.py "$(DATA)/kitti"
	$(BIN)/python benchmarks/bench_locate.py "$(DATA)"
	$(BIN)/python benchmarks/bench_weather.py "$(DATA)/kitti/sequences/00/velodyne/000000.bin"
	$(BIN)/python benchmarks/bench_reading.py "$(DATA)/kitti/sequences/00/velodyne/000000.bin"

bench-gpu: setup
	$(BIN)/python benchmarks/bench_gpu.py
