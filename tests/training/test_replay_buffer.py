import torch
from hypothesis import given
from hypothesis import strategies as st

from unshade.training.recipe import Recipe, Stage
from unshade.training.sampling.dataset import BatchDataset
from unshade.training.sampling.replay_buffer import CAPACITY_BATCHES, ReplayBuffer


@given(st.integers(0, 10**6))
def test_replayed_sample_differs_only_by_mirroring_and_exposure(image_store, seed):
    torch.manual_seed(seed)
    original = BatchDataset(image_store, Recipe(stages=(Stage(1.0, (96, 64), 1),), seed=seed), 1)[0]
    packed = BatchDataset(image_store, Recipe(stages=(Stage(1.0, (96, 64), 2),), seed=seed, reuse=2), 1)[0]
    replayed = ReplayBuffer(2).add_and_sample(packed)
    is_lit = (original.input == original.target)[0]
    for index, mirrored_axes in enumerate(([2], [])):
        input_image, target, matte, loss_weight = (tensor[index].flip(mirrored_axes) for tensor in replayed)
        assert (matte - original.mask[0]).abs().max() < 0.003
        assert (loss_weight - original.loss_weight[0]).abs().max() < 0.007
        assert (target - original.target[0]).abs().max() < 0.3
        assert (target - input_image - (original.target - original.input)[0]).abs().mean() < 0.1
        assert torch.equal(input_image[is_lit], target[is_lit])
        assert target.max() <= 1


def test_buffer_evicts_old_samples_and_is_emptied_by_a_new_size():
    torch.manual_seed(0)
    buffer = ReplayBuffer(2)
    capacity = 2 * CAPACITY_BATCHES

    def add_samples(level, size, step_count):
        """Return the set of levels that the buffer returns meanwhile."""
        samples = torch.full((1, 8, size, size), level, dtype=torch.uint8)
        return {
            round(float(mask.max()) * 255) for _ in range(step_count) for mask in buffer.add_and_sample(samples).mask
        }

    assert add_samples(level=10, size=2, step_count=1) == {10}
    assert add_samples(level=20, size=2, step_count=capacity - 1) == {10, 20}
    assert add_samples(level=30, size=4, step_count=1) == {30}
    add_samples(level=40, size=4, step_count=capacity)
    assert add_samples(level=40, size=4, step_count=20) == {40}
