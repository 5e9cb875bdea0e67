"""Display names for the metrics of `metrics.json`."""

BINARY_METRIC_NAMES = {"macro_auc": "AUC-ROC"}
METRIC_NAMES = {
    "balanced_accuracy": "Balanced accuracy",
    "macro_auc": "Macro AUC",
    "macro_auc_pr": "Macro AUC-PR",
    "accuracy": "Accuracy",
    "coverage": "Coverage",
    "auc_pr": "AUC-PR",
    "f1": "F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "flag_sensitivity": "Sensitivity for malignancy",
    "flag_specificity": "Specificity for malignancy",
    "specificity_at_reader_sensitivity": "Specificity at the reader's sensitivity",
    "auc": "AUC-ROC",
    "precision": "Positive predictive value",
    "recall": "Sensitivity",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "macro_f1": "Macro F1",
    "weighted_precision": "Weighted precision",
    "weighted_recall": "Weighted recall",
    "weighted_f1": "Weighted F1",
    "log_loss": "Log loss",
    "expected_cost": "Expected cost",
    "tuned_f1": "F1 at the best threshold for the validation split",
    "test_optimal_f1": "F1 at the best threshold for the test split (optimistic)",
    "train_seconds": "Training time, seconds",
    "images_per_second": "Images predicted per second",
}
SCREENING_METRIC_NAMES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "biopsies_per_cancer": "Number needed to biopsy",
    "auc": "AUC-ROC",
}
CALIBRATION_METRIC_NAMES = {
    "slope": "Calibration slope",
    "expected_error": "Expected calibration error",
    "brier": "Brier score",
}
CALIBRATION_OUTCOME_NAMES = {"malignancy": "Malignancy", "likeliest_class": "Most probable class"}


def get_metric_names(class_count: int) -> dict[str, str]:
    """Return the display name of each metric key, for a model with `class_count` outputs."""
    return METRIC_NAMES | BINARY_METRIC_NAMES if class_count == 2 else METRIC_NAMES
