"""The three papers' tables: the authors' own figures, each tied to our configs and its key in metrics.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from placerec.papers import baselines, benchmarks
from placerec.papers.baselines import Baselines
from placerec.papers.benchmarks import Benchmark, Settings


@dataclass(frozen=True)
class Row:
    """One model on one benchmark."""

    title: str
    benchmark: Benchmark
    configs: tuple[str, ...]  # a shipped config, then its overlays
    percent: Mapping[str, float | None]  # by key in metrics.json. None: we know of no published number.
    variant: Settings = field(default_factory=dict)  # where an ablation departs from the paper's model
    trained_by: "Row | None" = None  # For a zero-shot transfer, this row's model is tested.
    note: str = ""
    baselines: Baselines = field(default_factory=dict)  # the other methods of the paper's table

    def baselines_of(self, key: str) -> dict[str, float]:
        return {method: percent[key] for method, percent in self.baselines.items() if key in percent}


@dataclass(frozen=True)
class Table:
    name: str  # on the command line
    title: str
    rows: tuple[Row, ...]


@dataclass(frozen=True)
class Paper:
    method: str  # as in config names
    title: str
    class_name: str
    model: Settings  # what the paper, or its code, says of its model
    tables: tuple[Table, ...]
    departures: tuple[str, ...]  # a sentence on each way in which our rows' model or training is not the paper's
    uses_cameras: bool = False


def _unpublished(*keys: str) -> dict[str, float | None]:
    return dict.fromkeys(keys)


def _overlap_transformer() -> Paper:
    kitti = Row(
        "KITTI 00",
        benchmarks.KITTI_LOOPS,
        ("overlap_transformer_kitti", "variants/kitti_paper_sequences"),
        baselines.loop_figures(90.7, 87.7, 90.6, 96.4),
        baselines=baselines.KITTI_LOOPS,
    )
    ford = Row(
        "Ford, zero-shot",
        benchmarks.FORD_LOOPS,
        ("overlap_transformer_ford",),
        baselines.loop_figures(92.3, 85.6, 91.4, 95.4),
        trained_by=kitti,
        baselines=baselines.FORD_LOOPS,
    )
    challenges = _unpublished("forward/recall@1", "reverse/recall@1", "long_term/recall@1")
    haomo = Row("Haomo", benchmarks.HAOMO, ("overlap_transformer_haomo",), challenges)

    def in_reverse(*percent: float) -> dict[str, float | None]:
        return {f"reverse/recall@{n}": value for n, value in zip((1, 5, 20), percent, strict=True)}

    one_block = replace(haomo, title="Haomo, one block", percent=in_reverse(77.6, 87.8, 93.1))
    no_block = replace(
        haomo,
        title="Haomo, no block",
        configs=(*haomo.configs, "variants/no_transformer"),
        percent=in_reverse(64.2, 75.0, 84.1),
        variant={"model.network.transformer_blocks": 0},
    )
    model = {
        "model.image.width": 900,
        "model.network.encoder": ("kitti", "haomo"),
        "model.network.transformer_blocks": 1,
        "model.network.token_width": 256,
        "model.network.feature_width": 1024,
        "model.network.clusters": 64,
        "model.network.descriptor_size": 256,
    }
    tables = (
        Table("loops", "Loop closure (Table 2)", (kitti, ford)),
        Table("haomo", "Place recognition on Haomo (Figures 4-6)", (haomo,)),
        Table("transformer", "Ablation of the transformer (Table 3)", (no_block, one_block)),
    )
    departures = (
        "A batch holds 16 places, and every frame in it is a query with its 6 hardest negatives. "
        "The paper's batch has only one query.",
        "Training starts from He's initialisation, and Adam's learning rate falls from 1e-4 on a cosine schedule. "
        "The authors' code uses a rate of 5e-6 or less.",
        "The network and the loss follow the authors' code where that differs from the paper.",
        "We test the checkpoint that scored best in validation. The paper does not say which checkpoint it reports.",
    )
    return Paper("overlap_transformer", "OverlapTransformer", "OverlapTransformer", model, tables, departures)


def _clav() -> Paper:
    datasets = {"KITTI": benchmarks.KITTI_WEATHER, "NCLT": benchmarks.NCLT_WEATHER, "Boreas": benchmarks.BOREAS_WEATHER}
    changes: dict[str, Settings] = {
        "dinov2_small": {"model.encoder.size": "small"},
        "ddpm": {"model.denoiser.kind": "ddpm"},
        "no_denoiser": {"model.denoiser.kind": "none"},
        "bev_unet": {"model.denoiser.kind": "unet"},
        "netvlad": {"model.head.kind": "netvlad"},
    }

    def row(dataset: str, title: str, *overlays: str, note: str = "", **recalls: tuple[float, ...]) -> Row:
        """`recalls` gives Recall@1 and Recall@5 by weather."""
        benchmark = datasets[dataset]
        configs = f"clav_{benchmark.dataset}", *(f"variants/clav_{name}" for name in ("paper_cost", *overlays))
        percent = baselines.weather_figures(**recalls)
        variant = {key: value for name in overlays for key, value in changes[name].items()}
        if title:
            return Row(f"{dataset}, {title}", benchmark, configs, percent, variant)
        return Row(dataset, benchmark, configs, percent, note=note, baselines=baselines.WEATHER[dataset])

    page = "The figures for rain and fog come from the authors' project page."
    weather = (
        row("KITTI", "", rain=(46.97, 67.88), fog=(62.73, 85.45), snow=(77.60, 95.23)),
        row("NCLT", "", rain=(29.49, 55.69), fog=(28.87, 56.58), snow=(46.41, 69.11), note=page),
        row("Boreas", "", rain=(79.66, 98.31), snow=(71.98, 94.83), mean=(75.82, 96.57)),
    )
    components = (
        row("KITTI", "C-LaV-1", "dinov2_small", "ddpm", "netvlad", adverse=(11.17, 25.75)),
        row("KITTI", "C-LaV-2", "ddpm", "netvlad", adverse=(30.45, 51.20)),
        row("KITTI", "C-LaV-3", "netvlad", adverse=(50.15, 71.90)),
        row("KITTI", "full", adverse=(62.83, 82.75)),
        row("NCLT", "C-LaV-1", "dinov2_small", "ddpm", "netvlad", adverse=(5.40, 17.61)),
        row("NCLT", "C-LaV-2", "ddpm", "netvlad", adverse=(16.80, 38.55)),
        row("NCLT", "C-LaV-3", "netvlad", adverse=(27.35, 53.80)),
        row("NCLT", "full", adverse=(34.52, 60.16)),
    )
    denoising = (
        row("KITTI", "no denoiser", "no_denoiser", adverse=(29.32,)),
        row("KITTI", "U-Net on the BEV", "bev_unet", adverse=(37.00,)),
        row("KITTI", "latent flow", adverse=(62.84,)),
    )
    model = {
        "model.bev.size": 448,
        "model.encoder.size": "base",
        "model.encoder.blocks": 12,
        "model.encoder.pretrained": True,
        "model.denoiser.kind": "flow",
        "model.denoiser.steps": 50,
        "model.solver_steps": (None, 50),
        "model.head.kind": ("sinkhorn", "softmax"),  # as in the authors' code, and as in the paper
        "model.head.clusters": 64,
        "model.head.features": 128,
        "model.head.context": 256,
        "model.head.views": 1,
    }
    tables = (
        Table("weather", "Recall by weather", weather),
        Table("components", "Ablation of encoder, denoiser and head", components),
        Table("denoising", "Ablation of where to denoise", denoising),
    )
    departures = (
        "The denoiser and the head train together from the start. "
        "The encoder is plain DINOv2, to which the authors' code adds adapters.",
        "The denoiser uses the blocks of the original DiT. "
        "It is conditioned on each noisy token, and not on their average. "
        "It predicts only a correction to a fixed velocity field.",
        "The solver starts from one fixed draw of noise.",
        "Training scans are not rotated at random. The authors rotate them when they train the head on KITTI.",
        "The BEV's extent, the batch size, the optimiser and the ablations' U-Net and DDPM were not published, "
        "so we chose them. Our batch holds 256 frames.",
    )
    return Paper("clav", "C-LaV", "Clav", model, tables, departures)


def _vggt_mpr() -> Paper:
    first_stage, reranked = "BS/recall@1", "BS/recall@1_reranked"
    singapore = _unpublished("SON/recall@1_reranked", "SQ/recall@1_reranked")
    figures, others = {reranked: 98.28} | singapore, baselines.NUSCENES
    nuscenes = Row("nuScenes", benchmarks.NUSCENES, ("vggt_mpr_nuscenes",), figures, baselines=others)
    mean = _unpublished("recall@1_reranked")
    nclt = Row("NCLT, zero-shot", benchmarks.NCLT_CAMERAS, ("vggt_mpr_nclt",), mean, trained_by=nuscenes)
    kitti = Row("KITTI 00", benchmarks.KITTI_CAMERAS, ("vggt_mpr_kitti",), mean)

    def ablation(title: str, overlay: str, variant: Settings) -> Row:
        configs = *nuscenes.configs, f"variants/vggt_mpr_{overlay}"
        return Row(f"nuScenes, {title}", nuscenes.benchmark, configs, _unpublished(first_stage), variant)

    ablations = (
        ablation("camera only", "camera_only", {"model.network.modalities": "camera"}),
        ablation("LiDAR only", "lidar_only", {"model.network.modalities": "lidar"}),
        ablation("no densification", "no_densification", {"model.network.densify": False}),
        # Every test scores both stages, so the ablation of re-ranking needs no run of its own.
        replace(nuscenes, title="nuScenes, without re-ranking", percent=_unpublished(first_stage), baselines={}),
    )
    model = {"model.network.modalities": "both", "model.network.densify": True}
    tables = (
        Table("recall", "Average recall", (nuscenes, nclt, kitti)),
        Table("modules", "Ablation of modalities and modules", ablations),
    )
    departures = (
        "Only summaries of the paper were available, so every size and constant is ours.",
        "Each modality has a loss of its own, and the attention between the modalities is gated. "
        "Image embeddings are averaged over 2×2 patches.",
        "Re-ranking skips candidates whose descriptor distance is far above the best one's. "
        "We changed its score so that more confident tracks never lower it.",
    )
    return Paper("vggt_mpr", "VGGT-MPR", "VggtMpr", model, tables, departures, uses_cameras=True)


PAPERS = (_overlap_transformer(), _clav(), _vggt_mpr())
ROWS = [(paper, table, row) for paper in PAPERS for table in paper.tables for row in table.rows]
# A baseline's own figures, from its authors' training log. `compare` shows them, and `reproduce` does not run them.
BEVPLACE = Row(
    "BEVPlace++",
    benchmarks.KITTI_BEV,
    ("bevplace_kitti_bev",),
    {"00/recall@1": 99.8, "05/recall@1": 98.2, "06/recall@1": 100.0},
)
