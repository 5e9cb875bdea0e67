import numpy as np
import pytest

from lesionlab.training.balanced_mlp import BalancedMLPClassifier


def test_uninformative_inputs_give_equal_probabilities_at_any_prevalence():
    inputs, labels = np.zeros((200, 2), np.float32), (np.arange(200) < 10).astype(int)
    classifier = BalancedMLPClassifier((4,), learning_rate_init=0.02, random_state=0).fit(inputs, labels)
    assert classifier.predict_proba(inputs[:1])[0] == pytest.approx([0.5, 0.5], abs=0.1)
