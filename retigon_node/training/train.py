"""`retigon train`: both stages and the thresholds, from a recipe and a table, into a bundle."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from rich.progress import Progress
from safetensors.numpy import save
from sklearn.metrics import roc_auc_score

from retigon_node.errors import ConfigError
from retigon_node.evaluation.photos import Row, Split, require_files
from retigon_node.evaluation.thresholds import Aim, fit_familiarity, fit_thresholds, score_rows
from retigon_node.model.bundle import (
    CLASSIFIER,
    FAMILIARITY,
    FILES,
    MANIFEST,
    SEGMENTER,
    Bundle,
    Manifest,
    Source,
    Training,
    checksum,
    write_manifest,
)
from retigon_node.model.export import write_graph
from retigon_node.model.pipeline import Networks
from retigon_node.model.runtime import Runtime
from retigon_node.training.classifier import Stage2
from retigon_node.training.patches import cut_patches
from retigon_node.training.recipe import Recipe
from retigon_node.training.segmenter import train_segmenter

FAMILIAR_PHOTOS = 1500
INT8_PHOTOS = 128


def _work_folder(out: Path, recipe: Recipe, rows: Sequence[Row]) -> Path:
    """Checkpoints live beside the bundle, and serve only the run that made them."""
    work = out.with_name(f"{out.name}.work")
    plan = recipe.model_dump_json(exclude={"version", "specificity"})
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


def train(
    recipe: Recipe,
    rows: Sequence[Row],
    out: Path,
    runtime: Runtime,
    progress: Progress,
    *,
    stage_1: Bundle | None = None,
    swad: bool = True,
) -> Manifest:
    """Run again with the same arguments to resume. Test and external rows are never opened."""
    rows = [row for row in rows if row.split(recipe.seed) in (Split.TRAIN, Split.VALIDATION)]
    require_files(rows)
    work = _work_folder(out, recipe, rows)
    (out / MANIFEST).unlink(missing_ok=True)
    sources = {
        name: Source(name=name, credit=recipe.source(name).credit, terms=recipe.source(name).terms)
        for name in sorted({row.source for row in rows})
    }
    segmenter, segmenter_steps = recipe.segmenter.network, recipe.segmenter.steps
    if stage_1:
        shutil.copyfile(stage_1.folder / SEGMENTER, out / SEGMENTER)
        segmenter, segmenter_steps = stage_1.manifest.segmenter, stage_1.manifest.training.segmenter_steps
        sources = {source.name: source for source in stage_1.manifest.training.sources} | sources
    elif not (out / SEGMENTER).exists():
        train_segmenter(
            [row for row in rows if row.split(recipe.seed) is Split.TRAIN], recipe, work, out, progress
        )
    write_graph(out, segmenter)

    labelled = [row for row in rows if row.label is not None]
    stage_2 = Stage2(labelled, cut_patches(labelled, out, segmenter, runtime, work, progress), recipe, work)
    steps = stage_2.train(progress)
    stage_2.save(out / CLASSIFIER, swad=swad)
    write_graph(out, recipe.classifier.network, stage_2.served_views(min(INT8_PHOTOS, len(labelled))))

    networks = Networks(out, segmenter, recipe.classifier.network, runtime)
    seen = [row for row in labelled if row.split(recipe.seed) is Split.TRAIN]
    sample = [seen[i] for i in np.random.default_rng(recipe.seed).permutation(len(seen))[:FAMILIAR_PHOTOS]]
    familiar = score_rows(networks, sample, progress, "Learning what is familiar")
    familiarity = fit_familiarity(np.stack([score.features for _, score in familiar]))
    (out / FAMILIARITY).write_bytes(save(asdict(familiarity)))
    held_out = [row for row in labelled if row.split(recipe.seed) is Split.VALIDATION]
    scored = list(score_rows(networks, held_out, progress, "Fitting thresholds"))
    auroc = roc_auc_score([row.label for row, _ in scored], [score.logit for _, score in scored])
    manifest = Manifest(
        version=recipe.version,
        segmenter=segmenter,
        classifier=recipe.classifier.network,
        thresholds=fit_thresholds(scored, familiarity, Aim(specificity=recipe.specificity)),
        training=Training(
            seed=recipe.seed,
            segmenter_steps=segmenter_steps,
            classifier_steps=steps,
            validation_auroc=round(auroc, 4),
            sources=tuple(sources.values()),
        ),
        checksums={name: checksum(out / name) for name in FILES},
    )
    write_manifest(out, manifest)
    return manifest
