PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
FAISS_GPU := faiss-gpu==1.15.1
UV := uv==0.14.0
LOWEST := .venv-lowest
ROBOT := .venv-robot
# ROS 2 Jazzy has Python 3.12.
ROBOT_PYTHON ?= python3.12
# For `reproduce`, the folder of the datasets. For `bench`, that of the real samples which docs/performance.md lists.
DATA ?= data

.PHONY: setup demo lint test test-full test-lowest test-robot test-gpu pretrained reproduce bench bench-ros bench-gpu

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
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

# The fast tests. They take each command and each method from end to end at least once.
test: lint
	$(PYTEST) -m "not slow and not gpu"

# The other tests: most trainings, distributed and killed runs, long drives, the notebooks and clean installs.
test-full: setup
	$(PYTEST) -m "slow and not gpu"

# Each lower bound becomes a pin. A resolver's "lowest" would pass over one that cannot be installed, and say nothing.
$(LOWEST)/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -n '/^dependencies/,/^]/s/.*"\(.*\)>=\(.*\)".*/\1==\2/p' pyproject.toml > $(LOWEST)/pins.txt
	sed -n '/^# Development/,$$p' requirements.txt >> $(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m pip install --quiet $(UV)
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --only-binary :all: --requirement $(LOWEST)/pins.txt --editable .
	touch $@

# Between them, these call every dependency.
LOWEST_TESTS := \
	tests/io \
	tests/datasets/test_nuscenes.py::test_nuscenes_is_split_as_in_lcpr \
	tests/datasets/test_recording_bags.py \
	tests/commands/test_experiment.py::test_fit_then_test_leaves_a_whole_run \
	tests/commands/test_experiment.py::test_slips_get_one_message_and_leave_nothing_behind \
	tests/reporting/test_commands.py::test_fit_draws_and_test_reports_in_the_same_run \
	tests/reporting/test_commands.py::test_the_report_shows_clav_on_ready_made_bevs \
	tests/methods/vggt_mpr/test_commands.py::test_vggt_trains_reranks_and_stays_out_of_the_checkpoint \
	tests/methods/vggt_mpr/test_masks.py \
	tests/methods/test_stored_checkpoints.py \
	tests/exporting/test_export.py::test_the_metadata_alone_leads_to_the_descriptors_of_describe \
	tests/commands/test_mapping.py::test_loops_writes_a_table_a_graph_a_picture_and_poses \
	tests/localization/test_large_maps.py::test_the_index_keeps_the_exact_best_and_reads_few_places \
	tests/localization/test_map_file.py \
	tests/diagnosis/test_check.py::test_check_reports_a_good_drive_and_draws_it_outside_the_data

test-lowest: BIN := $(LOWEST)/bin
test-lowest: $(LOWEST)/.installed
	$(PYTEST) -m "not gpu" --disable-warnings $(LOWEST_TESTS)

# The small install's dependencies as a robot with ROS 2 Jazzy has them. The code is read from the checkout.
$(ROBOT)/.installed: small/pyproject.toml tests/ros/requirements.txt
	$(ROBOT_PYTHON) -m venv --clear $(ROBOT)
	$(ROBOT)/bin/python -m pip install --quiet --no-compile --prefer-binary --requirement tests/ros/requirements.txt ./small
	$(ROBOT)/bin/python -m pip uninstall --quiet --yes placerec
	$(ROBOT)/bin/python -c "import rclpy.node"
	touch $@

# The node, and those tests of maps that need no more than the small install.
ROBOT_TESTS := \
	tests/ros \
	tests/datasets/test_recording_robots.py \
	tests/localization/test_clouds.py \
	tests/localization/test_locate.py \
	tests/localization/test_merging.py \
	tests/commands/test_track.py

test-robot: $(ROBOT)/.installed
	OMP_NUM_THREADS=1 tests/ros/on_loopback.sh $(ROBOT)/bin/python -m pytest $(ROBOT_TESTS)

test-gpu: setup
	$(BIN)/pytest -m gpu

# Trains the shipped weights again, into runs/pretrained.ckpt.
pretrained: setup
	run=$$($(BIN)/python main.py fit --config fourier_net_sites) && \
		$(BIN)/python -m placerec.methods.shipping "$$run/checkpoints/best.ckpt" runs/pretrained.ckpt

reproduce: setup
	$(BIN)/python main.py reproduce "$(DATA)" $(OPTIONS)

bench: setup
	$(BIN)/python benchmarks/bench_limits.py
	$(BIN)/python benchmarks/bench_scans.py
	$(BIN)/python benchmarks/bench_commands.py
	$(BIN)/python benchmarks/bench_map_commands.py "$(DATA)"
	$(BIN)/python benchmarks/bench_training.py
	$(BIN)/python benchmarks/bench_loaders.py
	$(BIN)/python benchmarks/bench_large_maps.py --data "$(DATA)"
	$(BIN)/python benchmarks/bench_export.py
	$(BIN)/python benchmarks/bench_indexing.py
	$(BIN)/python benchmarks/bench_reranking.py
	$(BIN)/python benchmarks/bench_vggt_host.py "$(DATA)/nuscenes"
	$(BIN)/python benchmarks/bench_overlap_transformer.py "$(DATA)/kitti" "$(DATA)/kitti_drive"
	$(BIN)/python benchmarks/bench_clav.py "$(DATA)/kitti"
	$(BIN)/python benchmarks/bench_pretrained.py "$(DATA)/kitti"
	$(BIN)/python benchmarks/bench_evaluation.py "$(DATA)/kitti"
	$(BIN)/python benchmarks/bench_locate.py "$(DATA)"
	$(BIN)/python benchmarks/bench_loops.py
	$(BIN)/python benchmarks/bench_tracking.py "$(DATA)"
	$(BIN)/python benchmarks/bench_aliasing.py "$(DATA)"
	$(BIN)/python benchmarks/bench_clouds.py "$(DATA)"
	$(BIN)/python benchmarks/bench_weather.py "$(DATA)/kitti/sequences/00/velodyne/000000.bin"
	$(BIN)/python benchmarks/bench_reading.py "$(DATA)/kitti/sequences/00/velodyne/000000.bin"

bench-ros: $(ROBOT)/.installed
	PYTHONPATH=. tests/ros/on_loopback.sh $(ROBOT)/bin/python benchmarks/bench_ros.py "$(DATA)/kitti_drive"

bench-gpu: setup
	$(BIN)/python benchmarks/bench_gpu.py
