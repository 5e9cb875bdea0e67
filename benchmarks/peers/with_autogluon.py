"""AutoGluon: `MultiModalPredictor` at medium quality, with a class-weighted focal loss for the imbalance."""

import pandas as pd
from autogluon.multimodal import MultiModalPredictor
from harness import compute_class_weights, run_command, save_predictions


def train_model(table, directory, seconds):
    training, validation = (
        table[table["part"] == split][["path", "label"]] for split in ("train", "validation")
    )
    settings = {
        "optim.loss_func": "focal_loss",
        "optim.focal_loss.alpha": compute_class_weights(table),
        "optim.focal_loss.gamma": 1.0,
        "optim.focal_loss.reduction": "sum",
    }
    # Unweighted accuracy would select the checkpoint that ignores the rare classes.
    predictor = MultiModalPredictor(
        label="label",
        path=str(directory / "model"),
        presets="medium_quality",
        eval_metric="balanced_accuracy",
    )
    predictor.fit(training, tuning_data=validation, time_limit=int(seconds), hyperparameters=settings)


def load_predictor(directory):
    predictor = MultiModalPredictor.load(str(directory / "model"))

    def predict_files(files, out):
        table = predictor.predict_proba(pd.DataFrame({"path": list(map(str, files))}))
        save_predictions(table.to_numpy(), list(table), files, out)

    return predict_files


if __name__ == "__main__":
    run_command(train_model, load_predictor)
