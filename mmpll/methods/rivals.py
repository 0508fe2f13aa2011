"""Rivals: a method that also learns from the false candidates of each set."""

from collections.abc import Hashable
from typing import override

import torch
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mmpll.errors import check_range
from mmpll.functional import (
    label_evidence,
    rival_log_likelihood,
    soft_cross_entropy,
    tempered_prior,
)
from mmpll.models import Epoch, FitDefaults, Method, Network, Share, Step, Weight
from mmpll.state import CandidateSets, State, get_world_size, sum_over_ranks

# The number of true-class hypotheses per sample in the rival loss, which bounds its cost.
_MAX_HYPOTHESES = 3
# The running class frequencies average over about this many samples per class.
_WINDOW_PER_CLASS = 100
# A non-candidate prediction with a probability above this counts as label noise.
_CONFIDENCE_THRESHOLD = 0.8
# The noise rate is underestimated on training samples, which the model has fitted.
_NOISE_RATE_CORRECTION_FACTOR = 3
_MIN_NOISE_RATE = 0.002


@MODELS.register_module()
class Rivals(Method):
    """Learn from the candidate sets and from which false candidates (rivals) they contain.

    This method is unpublished. ``docs/rivals.md`` has its equations and defines the symbols used
    here. A weight of 0 disables its loss.

    Args:
        rival_weight: The weight of the rivals' negative log-likelihood. Defaults to 0.5.
        rival_evidence: The final exponent of the rivals' likelihood P(S | y) in the posterior q.
            It increases from 0 during the warm-up. Defaults to 0.0.
        entropy_weight: The weight of the entropy of the posterior q. Defaults to 0.3.
        entropy_ramp: The fraction of training, after the warm-up, over which the entropy weight
            increases from 0. Defaults to 0.0.
        prior_weight: The weight of the loss that moves the class frequencies m towards the class
            prior π. Defaults to 2.0.
        mixup_weight: The final weight of the mixup loss. Defaults to 1.0.
        most_misses: The upper bound, at most 0.5, on the noise rate ε: the estimated fraction of
            sets without the true class. Defaults to 0.3.
        warm_up: The fraction of training in which π is estimated and the mixup weight increases.
            The entropy and prior losses start after it. Defaults to 0.2.
        balance: The multiple of log π that is subtracted from the logits at inference. Use 1 for
            class-balanced test data, even if the training data is imbalanced. Defaults to 0.3.
        mix_images: Whether to apply mixup to images, which costs a second forward pass through
            the backbone. It applies to feature vectors regardless. Defaults to False.

    Attributes:
        sharpness: The scale τ of the logits in the rival distribution.
        log_draws: The log of the Poisson rate k of rivals.
        shares: (C,) class frequencies m, a running mean of q.
        remembered: The effective sample count of that mean.
        log_prior: (C,) values of log π.
        miss_rate: The noise rate ε.

    Example:
        >>> method = MODELS.build({'type': 'Rivals', 'balance': 1.0})
        >>> method.balance, method.rival_weight
        (1.0, 0.5)
    """

    rival_weight: Weight = 0.5
    rival_evidence: Share = 0.0
    entropy_weight: Weight = 0.3
    entropy_ramp: Share = 0.0
    prior_weight: Weight = 2.0
    mixup_weight: Weight = 1.0
    most_misses: Share = 0.3
    warm_up: Share = 0.2
    balance: Share = 0.3
    mix_images: bool = False

    uses_votes = True
    fit_defaults = FitDefaults(
        hidden_channels=256, frozen_lr=3e-3, small_cnn_optimizer={'type': 'Float32Muon', 'lr': 0.03}
    )

    def build(self, network: Network) -> None:
        """Create the buffers of the estimated quantities.

        Raises:
            InputError: If ``most_misses`` is greater than 0.5.
        """
        check_range('Rivals.most_misses', self.most_misses, 0, 0.5)
        num_classes = network.head.num_classes
        # Buffers, because the optimizer's learning rate and weight decay do not suit these values.
        self.sharpness, self.log_draws = nn.Buffer(torch.tensor(0.0)), nn.Buffer(torch.tensor(1.0))
        self.shares = nn.Buffer(torch.full((num_classes,), 1 / num_classes))
        self.remembered = nn.Buffer(torch.tensor(0.0))
        self.log_prior = nn.Buffer(self.shares.log())
        self.miss_rate = nn.Buffer(torch.tensor(_MIN_NOISE_RATE).clamp(max=self.most_misses))

    @override
    def initial_state(self, candidates: CandidateSets) -> State:
        self._sets = candidates
        return {}

    def at_test(self, logits: Tensor, network: Network) -> Tensor:
        """Return the (n, C) logits minus ``balance`` times the log class prior."""
        return logits - self.balance * self.log_prior

    @override
    def get_graph_key(self, epoch: Epoch) -> Hashable:
        return (
            epoch.ramp(self.warm_up),
            epoch.is_past(self.warm_up),
            self._get_entropy_weight(epoch),
        )

    def _get_entropy_weight(self, epoch: Epoch) -> float:
        return self.entropy_weight * epoch.ramp(self.entropy_ramp, start=self.warm_up)

    def loss(self, step: Step) -> dict[str, Tensor]:
        """Compute the losses, and set the targets to the posterior q.

        Returns:
            ``loss_cls``, and ``loss_rivals`` and ``loss_mix`` if they are enabled. After the
            warm-up, also ``loss_entropy`` and ``loss_prior``.
        """
        votes = self._sets.votes_for(step.batch.sample_ids)
        joint_logits = step.logits + label_evidence(votes, self.miss_rate)
        if exponent := self.rival_evidence * step.epoch.ramp(self.warm_up):
            joint_logits = joint_logits + exponent * self._compute_rival_evidence(
                step, joint_logits
            )
        log_posterior = joint_logits.log_softmax(dim=1)
        posterior = log_posterior.exp()
        step.targets = step.kept['posterior'] = posterior.detach()
        losses = {'loss_cls': (step.logits.logsumexp(dim=1) - joint_logits.logsumexp(dim=1)).mean()}
        if self.rival_weight:
            nll = self._compute_rival_nll(step, self.sharpness * step.logits, self.log_draws)
            losses['loss_rivals'] = self.rival_weight * nll
        is_vector = step.network.input_type != 'image'
        weight = self.mixup_weight * step.epoch.ramp(self.warm_up)
        if weight and (is_vector or self.mix_images):
            sharpened_targets = (2 * joint_logits.detach()).softmax(dim=1)
            losses['loss_mix'] = weight * _compute_mixup_loss(step, sharpened_targets)
        if step.epoch.is_past(self.warm_up):
            entropy = -(posterior * log_posterior).sum(dim=1).mean()
            log_ratio = self.shares.clamp(min=1e-8).log() - self.log_prior
            losses['loss_entropy'] = self._get_entropy_weight(step.epoch) * entropy
            losses['loss_prior'] = self.prior_weight * (posterior @ log_ratio).mean()
        return losses

    def update(self, step: Step) -> None:
        """Update the estimates of m, ε, τ and k, and of π during the warm-up."""
        totals = sum_over_ranks(step.kept['posterior'].sum(dim=0))
        sample_count = totals.sum()
        self.shares.lerp_(totals / sample_count, sample_count / (sample_count + self.remembered))
        self.remembered.add_(sample_count).clamp_(max=_WINDOW_PER_CLASS * len(totals))
        if not step.epoch.is_past(self.warm_up):
            self.log_prior.copy_(tempered_prior(self.shares))
        self._update_noise_rate(step)
        if self.rival_weight or self.rival_evidence:
            self._update_poisson_parameters(step)

    def _update_noise_rate(self, step: Step) -> None:
        """Update ε from the fraction of confident predictions that are not candidates."""
        candidates = step.batch.candidates
        confidence, predicted = step.logits.softmax(dim=1).max(dim=1)
        is_confident = (confidence > _CONFIDENCE_THRESHOLD) & ~candidates.all(dim=1)
        is_noisy = is_confident & ~candidates.gather(1, predicted[:, None])[:, 0]
        counts = torch.stack([is_confident.sum(), is_noisy.sum()])
        confident_count, noisy_count = sum_over_ranks(counts)
        residual = _NOISE_RATE_CORRECTION_FACTOR * noisy_count - confident_count * self.miss_rate
        self.miss_rate.add_(residual / (confident_count + 10 * _WINDOW_PER_CLASS))
        self.miss_rate.clamp_(_MIN_NOISE_RATE, self.most_misses)

    @torch.no_grad()
    def _compute_rival_evidence(self, step: Step, joint_logits: Tensor) -> Tensor:
        """Return (n, C) values of log P(S | y), centered over the most probable classes y.

        The other classes, and all classes of a missing label, have the value 0.
        """
        candidates = step.batch.candidates
        top_logits, labels = joint_logits.topk(min(_MAX_HYPOTHESES, candidates.shape[1]))
        rival_logits = self.sharpness * step.logits
        log_likelihoods = rival_log_likelihood(rival_logits, candidates, labels, self.log_draws)
        log_likelihoods -= (top_logits.softmax(dim=1) * log_likelihoods).sum(dim=1, keepdim=True)
        log_likelihoods *= ~candidates.all(dim=1, keepdim=True)
        return torch.zeros_like(joint_logits).scatter_(1, labels, log_likelihoods)

    def _compute_rival_nll(
        self, step: Step, rival_logits: Tensor, log_poisson_rate: Tensor
    ) -> Tensor:
        """Return −Σ_y q_y log P(S | y) over the most probable classes y, averaged over rows.

        A set that contains all classes is a missing label, so it contributes 0.
        """
        candidates = step.batch.candidates
        weights, labels = step.kept['posterior'].topk(min(_MAX_HYPOTHESES, candidates.shape[1]))
        log_likelihoods = rival_log_likelihood(rival_logits, candidates, labels, log_poisson_rate)
        return -((weights * log_likelihoods).sum(dim=1) * ~candidates.all(dim=1)).mean()

    def _update_poisson_parameters(self, step: Step) -> None:
        """Apply one clipped gradient step on the rival loss to τ and log k."""
        with torch.enable_grad():
            parameters = torch.stack([self.sharpness, self.log_draws]).requires_grad_()
            nll = self._compute_rival_nll(step, parameters[0] * step.logits.detach(), parameters[1])
            (gradients,) = torch.autograd.grad(nll, parameters)
        gradients = (sum_over_ranks(gradients) / get_world_size()).clamp(-1, 1)
        self.sharpness.sub_(0.03 * gradients[0]).clamp_(min=0)
        self.log_draws.sub_(0.1 * gradients[1])


def _compute_mixup_loss(step: Step, targets: Tensor) -> Tensor:
    """Return the cross-entropy of each row mixed with the previous one, by a per-row ratio."""
    inputs = step.batch.views['weak']
    coefficients = torch.rand_like(targets[:, :1])
    input_coefficients = coefficients.view(-1, *[1] * (inputs.ndim - 1)).to(inputs.dtype)
    mixed_output = step.forward(inputs.lerp(inputs.roll(1, 0), input_coefficients))
    return soft_cross_entropy(mixed_output.logits, targets.lerp(targets.roll(1, 0), coefficients))
