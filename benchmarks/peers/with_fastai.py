"""fastai: `vision_learner` with its standard augmentation, class weights, and `fine_tune`'s two stages."""

import time

import torch
from fastai.vision.all import (
    CrossEntropyLossFlat,
    ImageDataLoaders,
    Resize,
    aug_transforms,
    load_learner,
    vision_learner,
)
from harness import BACKBONE, SIZE, compute_class_weights, run_command, save_predictions

LEARNING_RATE = 2e-3


def create_learner(table):
    table = table[table["part"] != "test"].assign(is_validation=lambda rows: rows["part"] == "validation")
    loaders = ImageDataLoaders.from_df(
        table,
        path="/",
        fn_col="path",
        label_col="label",
        valid_col="is_validation",
        # fastai drops an incomplete batch, so its default of 64 would leave a small table no step.
        bs=min(64, max(8, len(table) // 16)),
        item_tfms=Resize(SIZE),
        batch_tfms=aug_transforms(flip_vert=True),
    )
    loss = CrossEntropyLossFlat(weight=torch.tensor(compute_class_weights(table)))
    return vision_learner(loaders, BACKBONE, loss_func=loss)


def train_model(table, directory, seconds):
    started, learner = time.perf_counter(), create_learner(table)
    learner.freeze()
    learner.fit_one_cycle(1, slice(LEARNING_RATE), pct_start=0.99)
    # `fine_tune` has no time limit, so the first epoch's duration sets the epoch count.
    # Rounding to the nearest count, not down, favours fastai.
    epochs = max(round(seconds / (time.perf_counter() - started) - 1), 1)
    learner.unfreeze()
    learner.fit_one_cycle(epochs, slice(LEARNING_RATE / 200, LEARNING_RATE / 2), pct_start=0.3, div=5.0)
    learner.export(directory.absolute() / "model.pkl")


def load_predictor(directory):
    learner = load_learner(directory / "model.pkl")

    def predict_files(files, out):
        with learner.no_bar():
            save_predictions(
                learner.get_preds(dl=learner.dls.test_dl(files))[0].numpy(), learner.dls.vocab, files, out
            )

    return predict_files


def measure_throughput(table, _):
    learner = create_learner(table)
    learner.unfreeze()
    started = time.perf_counter()
    learner.fit_one_cycle(1)
    return len(learner.dls.train) * learner.dls.bs / (time.perf_counter() - started)


if __name__ == "__main__":
    run_command(train_model, load_predictor, measure_throughput)
