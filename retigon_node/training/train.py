"""`retigon train`: both stages and the thresholds, from a recipe and a table, into a bundle."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from rich.progress import Progress
from safetensors.numpy import load_file, save
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score

from retigon_node.errors import ConfigError, TableError
from retigon_node.evaluation.photos import Row, Split, require_files
from retigon_node.evaluation.table import read_table
from retigon_node.evaluation.thresholds import Aim, fit_thresholds, score_rows
from retigon_node.model.blueprint import find_blueprint
from retigon_node.model.bundle import (
    CLASSIFIER,
    FAMILIARITY,
    FILES,
    GRAPHS,
    MANIFEST,
    SEGMENTER,
    Bundle,
    Manifest,
    SegmenterSpec,
    Source,
    Training,
    checksum,
    write_manifest,
)
from retigon_node.model.decision import Familiarity
from retigon_node.model.export import write_graph
from retigon_node.model.forward import NetworkSpec, graph_file
from retigon_node.model.pipeline import Networks
from retigon_node.model.runtime import Runtime
from retigon_node.training.classifier import Stage2
from retigon_node.training.lessons import prepare_lessons
from retigon_node.training.patches import cut_patches
from retigon_node.training.recipe import Recipe
from retigon_node.training.segmenter import train_segmenter
from retigon_node.training.teacher import teach

FAMILIAR_PHOTOS = 1500
INT8_PHOTOS = 384


def _work_folder(out: Path, recipe: Recipe, rows: Sequence[Row]) -> Path:
    """Checkpoints live beside the bundle, and serve only the run that made them."""
    work = out.with_name(f"{out.name}.work")
    plan = recipe.model_dump_json(exclude={"version", "sensitivity", "specificity"})
    inputs = [plan, *((row.path.resolve(), row.label, row.patient) for row in rows)]
    identity, marker = hashlib.sha256(repr(inputs).encode()).hexdigest(), work / "identity"
    if marker.exists() and marker.read_text() != identity:
        raise ConfigError(f"{work} is from another recipe or table. Remove it, or choose another --out.")
    if not marker.exists() and out.exists() and any(out.iterdir()):
        raise ConfigError(f"{out} is not empty. Choose another --out.")
    work.mkdir(parents=True, exist_ok=True)
    out.mkdir(exist_ok=True)
    marker.write_text(identity)
    return work


def _keep(bundle: Bundle, spec: NetworkSpec, out: Path) -> None:
    shutil.copyfile(bundle.folder / spec.file, out / spec.file)
    find_blueprint(bundle.folder, spec, checksum(out / spec.file)).write(out / graph_file(spec))


@dataclass(frozen=True)
class _Run:
    recipe: Recipe
    rows: Sequence[Row]
    out: Path
    work: Path
    runtime: Runtime
    progress: Progress

    def of(self, split: Split, *, labelled: bool = False) -> list[Row]:
        rows = [row for row in self.rows if row.split(self.recipe.seed) is split]
        return [row for row in rows if row.label is not None] if labelled else rows

    def train_stage_1(self, teacher: Bundle | None) -> None:
        plan, rows = self.recipe.segmenter, self.of(Split.TRAIN)
        if plan.network.generation != 2 or len(plan.network.decoder_channels) != 4:
            raise ConfigError(
                "The recipe's stage 1 needs `generation = 2`, a timm encoder and four decoder_channels. "
                "Copy its [segmenter] from the recipe `small`, or keep an existing stage 1 with --segmenter."
            )
        if not (self.out / SEGMENTER).exists():
            labels = (
                {line.text("path"): line for line in read_table(plan.labels, ["path"])} if plan.labels else {}
            )
            taught = teach(rows, teacher, self.runtime, self.work, self.progress) if teacher else {}
            lessons = prepare_lessons(rows, labels, taught, self.work, self.progress)
            train_segmenter(lessons, self.recipe, self.work, self.out, self.progress, teacher)
        write_graph(self.out, plan.network)

    def train_stage_2(self, segmenter: SegmenterSpec, start: Bundle | None, *, swad: bool) -> int:
        """Return the number of steps taken."""
        labelled = [row for row in self.rows if row.label is not None]
        patches = cut_patches(labelled, self.out, segmenter, self.runtime, self.work, self.progress)
        stage_2 = Stage2(labelled, patches, self.recipe, self.work, start)
        steps = stage_2.train(self.progress)
        stage_2.save(self.out / CLASSIFIER, swad=swad)
        views = stage_2.served_views(min(INT8_PHOTOS, len(labelled)))
        write_graph(self.out, self.recipe.classifier.network, views)
        return steps

    def learn_familiarity(self, networks: Networks) -> None:
        seen = self.of(Split.TRAIN, labelled=True)
        order = np.random.default_rng(self.recipe.seed).permutation(len(seen))[:FAMILIAR_PHOTOS]
        scored = score_rows(networks, [seen[i] for i in order], self.progress, "Learning what is familiar")
        spread = LedoitWolf().fit(np.stack([score.features for _, score in scored]).astype(np.float64))
        whitening = np.ascontiguousarray(np.linalg.cholesky(spread.precision_), np.float32)
        familiarity = Familiarity(spread.location_.astype(np.float32), whitening)
        (self.out / FAMILIARITY).write_bytes(save(asdict(familiarity)))


def train(
    recipe: Recipe,
    rows: Sequence[Row],
    out: Path,
    runtime: Runtime,
    progress: Progress,
    *,
    stage_1: Bundle | None = None,
    stage_2: Bundle | None = None,
    teacher: Bundle | None = None,
    swad: bool = True,
) -> Manifest:
    """Run again with the same arguments to resume. Test and external rows are never opened.

    A stage that is given is kept, not trained. `teacher` outlines the photographs that have no mask, and
    each of its stages that is like the recipe's is trained further.
    """
    start = teacher if teacher and teacher.manifest.classifier == recipe.classifier.network else None
    if (trained := stage_2 or start) and trained.manifest.training.seed != recipe.seed:
        raise ConfigError(
            f"The recipe's seed must be {trained.manifest.training.seed}, as that of the earlier stage 2: "
            "with another, thresholds would be fitted to patients that it was trained on."
        )
    rows = [row for row in rows if row.split(recipe.seed) in (Split.TRAIN, Split.VALIDATION)]
    require_files(rows)
    run = _Run(recipe, rows, out, _work_folder(out, recipe, rows), runtime, progress)
    (out / MANIFEST).unlink(missing_ok=True)

    if stage_1:
        segmenter, segmenter_steps = stage_1.manifest.segmenter, stage_1.manifest.training.segmenter_steps
        _keep(stage_1, segmenter, out)
    else:
        segmenter, segmenter_steps = recipe.segmenter.network, recipe.segmenter.steps
        run.train_stage_1(teacher)
    if stage_2:
        classifier, classifier_steps = stage_2.manifest.classifier, stage_2.manifest.training.classifier_steps
        _keep(stage_2, classifier, out)
        shutil.copyfile(stage_2.folder / FAMILIARITY, out / FAMILIARITY)
    else:
        classifier = recipe.classifier.network
        classifier_steps = run.train_stage_2(segmenter, start, swad=swad)
    networks = Networks(out, segmenter, classifier, runtime)
    if not stage_2:
        run.learn_familiarity(networks)

    scored = list(
        score_rows(networks, run.of(Split.VALIDATION, labelled=True), progress, "Fitting thresholds")
    )
    if len({row.label for row, _ in scored}) < 2:
        raise TableError("The validation split has no gradable photographs of both classes.")
    familiarity = Familiarity(**load_file(out / FAMILIARITY))
    auroc = roc_auc_score([row.label for row, _ in scored], [score.logit for _, score in scored])
    earlier = [bundle for bundle in (teacher, stage_1, stage_2) if bundle]
    sources = {source.name: source for bundle in earlier for source in bundle.manifest.training.sources} | {
        name: Source(name=name, credit=recipe.source(name).credit, terms=recipe.source(name).terms)
        for name in sorted({row.source for row in rows})
    }
    manifest = Manifest(
        version=recipe.version,
        segmenter=segmenter,
        classifier=classifier,
        thresholds=fit_thresholds(scored, familiarity, Aim(recipe.sensitivity, recipe.specificity)),
        training=Training(
            seed=recipe.seed,
            segmenter_steps=segmenter_steps,
            classifier_steps=classifier_steps,
            validation_auroc=round(auroc, 4),
            sources=tuple(sources.values()),
        ),
        checksums={name: checksum(out / name) for name in FILES + GRAPHS},
    )
    write_manifest(out, manifest)
    return manifest
