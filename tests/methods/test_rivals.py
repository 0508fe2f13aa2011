"""Rivals against its equations, and on synthetic datasets that each require one component."""

import itertools
import math

import pytest
import torch
from mmengine.optim import OptimWrapper

from mmpll import InputError
from mmpll.functional import label_evidence, rival_log_likelihood, tempered_prior
from mmpll.models import Epoch, PLLClassifier
from mmpll.state import CandidateSets

from method_harness import (
    EXAMPLE_CANDIDATES,
    EXAMPLE_LOGITS,
    MethodHarness,
    assert_near,
    cross_entropy,
    make_random_batch,
)


def compute_set_probability(logits, candidate_mask, label, poisson_rate):
    weights = [math.exp(value) * (index != label) for index, value in enumerate(logits)]
    probability = 1
    for index, weight in enumerate(weights):
        if index != label:
            exclusion = math.exp(-poisson_rate * weight / sum(weights) - 0.01 / len(logits))
            probability *= 1 - exclusion if candidate_mask[index] else exclusion
    return probability


def test_label_evidence_matches_worked_values():
    votes = torch.tensor([[1, 1, 1, 0, 0], [2, 1, 0, 0, 0], [30, 1, 0, 0, 0], [3, 3, 3, 3, 3]])
    expected = [[1, 1, 1, 1 / 9, 1 / 9], [1, 1 / 4] + [1 / 27] * 3, [1] + [1 / 27] * 4, [1] * 5]
    assert_near(label_evidence(votes, 0.1).exp(), expected)


def test_rival_likelihood_matches_reference_and_sums_to_one():
    logits, label = [0.3, -1.0, 2.0, 0.5], 2
    sets = torch.tensor([s for s in itertools.product([False, True], repeat=4) if s[label]])
    arguments = torch.tensor(logits).expand(8, 4), sets, torch.full((8, 1), label)
    actual = rival_log_likelihood(*arguments, torch.tensor(3.0).log()).exp()[:, 0]
    assert_near(actual, [compute_set_probability(logits, mask, label, 3) for mask in sets])
    assert_near(actual.sum(), 1)


def test_rival_likelihood_with_large_logits_has_finite_gradients():
    logits = torch.tensor([[1e4, -1e4, 0, -1e4]], requires_grad=True)
    rival_log_likelihood(
        logits, EXAMPLE_CANDIDATES, torch.tensor([[0, 1]]), torch.tensor(1.0)
    ).sum().backward()
    assert logits.grad.isfinite().all()


def test_tempered_prior_is_uniform_unless_frequencies_are_imbalanced():
    prior = tempered_prior(torch.tensor([0.28, 0.22, 0.25, 0.25])).exp()
    assert prior == pytest.approx([0.25] * 4, abs=1e-3)
    # KL = 0.7138, so the power is 0.8956.
    prior = tempered_prior(torch.tensor([0.8, 0.15, 0.05, 0])).exp()
    assert prior == pytest.approx([0.7136, 0.1788, 0.0825, 0.025], abs=5e-4)


def test_rivals_without_label_noise_has_cc_classification_loss():
    assert_near(
        MethodHarness('Rivals', most_misses=0).step(EXAMPLE_LOGITS)['loss_cls'], -math.log(0.7)
    )


def test_rivals_step_after_warm_up_matches_equations():
    (logits, _, _), candidates = make_random_batch()
    harness = MethodHarness('Rivals', candidates).start_epoch(50)
    class_frequencies = torch.tensor([0.4, 0.3, 0.2, 0.1])
    prior = torch.tensor([0.3, 0.3, 0.2, 0.2])
    buffers = {'sharpness': 0.7, 'log_draws': math.log(2), 'remembered': 18.0, 'miss_rate': 0.1}
    harness.method.load_state_dict(
        {name: torch.tensor(value) for name, value in buffers.items()}
        | {'shares': class_frequencies, 'log_prior': prior.log()}
    )
    torch.manual_seed(0)
    mixup_coefficients = torch.rand(6, 1)
    torch.manual_seed(0)
    losses = harness.step(logits)

    sizes = candidates.sum(1, keepdim=True)
    non_candidate_weight = (sizes - 1).clamp(min=1) / (4 - sizes) / 9
    weighted = logits.softmax(1) * torch.where(candidates, 1, non_candidate_weight)
    posterior = weighted / weighted.sum(1, keepdim=True)
    rival_nll = sum(
        -row[label] * math.log(compute_set_probability(0.7 * z, candidate_mask, label, 2))
        for z, candidate_mask, row in zip(logits, candidates, posterior, strict=True)
        for label in row.argsort()[1:]
        if not candidate_mask.all()
    )
    targets, partners = posterior**2 / (posterior**2).sum(1, keepdim=True), [5, 0, 1, 2, 3, 4]
    mixed = (
        (1 - mixup_coefficients) * values + mixup_coefficients * values[partners]
        for values in (logits, targets)
    )
    assert_near(losses['loss_cls'], -weighted.sum(1).log().mean())
    assert_near(losses['loss_rivals'], 0.5 * rival_nll / 6)
    assert_near(losses['loss_mix'], cross_entropy(*mixed).mean())
    assert_near(losses['loss_entropy'], -0.3 * (posterior * posterior.log()).sum(1).mean())
    assert_near(
        losses['loss_prior'], 2 * (posterior.mean(0) * (class_frequencies / prior).log()).sum()
    )
    assert_near(harness.method.shares, 0.75 * class_frequencies + 0.25 * posterior.mean(0))
    assert_near(harness.method.log_prior, prior.log())


@pytest.mark.parametrize(('epoch', 'exponent'), [(0, 0), (10, 0.25), (50, 0.5)])
def test_rival_evidence_multiplies_the_posterior_by_the_set_likelihood(epoch, exponent):
    (logits, _, _), candidates = make_random_batch()
    harness = MethodHarness('Rivals', candidates, most_misses=0, rival_evidence=0.5)
    harness.method.sharpness.fill_(0.7)
    harness.start_epoch(epoch).step(logits)
    expected = logits.detach().softmax(1) * candidates
    for row, row_logits, mask in zip(expected, logits.detach(), candidates, strict=True):
        for label in range(4) if not mask.all() else ():
            row[label] *= compute_set_probability(0.7 * row_logits, mask, label, math.e) ** exponent
    assert_near(harness.model.last_targets.targets, expected / expected.sum(1, keepdim=True))


@pytest.mark.parametrize(('epoch', 'weight'), [(20, 0), (40, 0.2), (99, 0.6)])
def test_entropy_weight_increases_after_the_warm_up(epoch, weight):
    harness = MethodHarness('Rivals', most_misses=0, entropy_weight=0.6, entropy_ramp=0.6)
    losses = harness.start_epoch(epoch).step(EXAMPLE_LOGITS)
    entropy = -5 / 7 * math.log(5 / 7) - 2 / 7 * math.log(2 / 7)
    assert_near(losses['loss_entropy'], weight * entropy)


def test_rivals_during_warm_up_estimates_prior_without_sharpening():
    harness = MethodHarness('Rivals', most_misses=0)
    assert {'loss_mix', 'loss_entropy', 'loss_prior'}.isdisjoint(
        harness.start_epoch(0).step(EXAMPLE_LOGITS)
    )
    assert_near(harness.method.log_prior, tempered_prior(torch.tensor([5 / 7, 2 / 7, 0, 0])))


def test_rivals_in_eval_mode_subtracts_scaled_log_prior():
    harness = MethodHarness('Rivals', balance=0.5)
    harness.method.log_prior.copy_(EXAMPLE_LOGITS[0])
    assert_near(harness.model.eval()(EXAMPLE_LOGITS[..., None, None]), EXAMPLE_LOGITS / 2)


def test_rivals_maximum_noise_rate_above_half_is_rejected():
    with pytest.raises(InputError, match=r'Rivals\.most_misses'):
        MethodHarness('Rivals', most_misses=0.9)


def make_gaussian_clusters(sizes):
    """Return ``sizes[c]`` points around the center of class c, their labels and exact logits."""
    torch.manual_seed(0)
    centers = 1.6 * torch.linalg.qr(torch.randn(16, len(sizes))).Q.T * 2**0.5
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    points = centers[labels] + torch.randn(len(labels), 16)
    return points, labels, points @ centers.T


def train_and_predict(points, votes, **settings):
    model = PLLClassifier(
        backbone={'type': 'VectorMLP', 'channels': ()},
        head={'num_classes': votes.shape[1]},
        method={'type': 'Rivals', **settings},
        input_shape=(16, 1, 1),
    )
    model.start_training(CandidateSets.from_masks([votes]))
    optimizer, inputs = OptimWrapper(torch.optim.Adam(model.parameters(), 0.03)), points[..., None]
    for epoch in range(15):
        model.epoch = Epoch(epoch, 15)
        for ids in torch.randperm(len(points)).chunk(10):
            views = {'weak': inputs[ids, ..., None]}
            batch = {'inputs': views, 'sample_ids': ids, 'candidates': votes[ids] > 0}
            model.train_step(batch, optimizer)
    return model.eval()(points[..., None, None]).argmax(1), model.method


def compute_accuracy(predicted, labels):
    return (predicted == labels).float().mean()


def sample_uniform_sets(labels, class_count, q):
    is_true = labels[:, None] == torch.arange(class_count)
    return is_true | (torch.rand(len(labels), class_count) < q)


def test_rivals_distinguishes_instance_dependent_from_uniform_sets():
    points, labels, logits = make_gaussian_clusters([250] * 6)
    is_true = labels[:, None] == torch.arange(6)
    probabilities = 3 * logits.masked_fill(is_true, -torch.inf).softmax(1)
    instance_dependent_sets = is_true | (torch.rand_like(probabilities) < probabilities)
    predicted, method = train_and_predict(points, instance_dependent_sets)
    assert method.sharpness > 0.5
    ablated_predictions = train_and_predict(points, instance_dependent_sets, rival_weight=0)[0]
    assert compute_accuracy(predicted, labels) > compute_accuracy(ablated_predictions, labels)
    assert train_and_predict(points, sample_uniform_sets(labels, 6, 0.4))[1].sharpness < 0.1


def test_rivals_predicts_rare_class_without_inflating_its_frequency():
    points, labels, _ = make_gaussian_clusters([1000, 400, 150, 50, 20])
    predicted, _ = train_and_predict(points, sample_uniform_sets(labels, 5, 0.4))
    assert compute_accuracy(predicted[labels == 4], 4) > 0.3
    assert (predicted == 4).sum() < 60 and compute_accuracy(predicted, labels) > 0.85


def test_rivals_noise_rate_increases_only_with_label_noise():
    points, labels, _ = make_gaussian_clusters([300] * 4)
    points = points + 2 * points.view(4, 300, 16).mean(1)[labels]
    sets = sample_uniform_sets(labels, 4, 0.3)
    assert train_and_predict(points, sets)[1].miss_rate < 0.01
    sets[::7] = sample_uniform_sets((labels + 1) % 4, 4, 0)[::7]
    assert train_and_predict(points, sets)[1].miss_rate > 0.2


def test_rivals_learns_from_votes_with_uninformative_union():
    points, labels, _ = make_gaussian_clusters([200] * 3)
    votes = 2 + 3 * torch.eye(3, dtype=torch.int)[labels]
    assert compute_accuracy(train_and_predict(points, votes)[0], labels) > 0.85
    assert compute_accuracy(train_and_predict(points, votes > 0)[0], labels) < 0.8
