import pytest
import torch
from torchvision import transforms

from waflnet.core.data.batches import augment
from waflnet.core.seeds import seeded


@pytest.mark.parametrize("steps", [("crop", "flip"), ("flip", "crop"), ("flip",), ("crop", "crop")])
def test_augmentation_draws_what_torchvision_draws(steps):
    images = torch.arange(1.0, 1 + 40 * 2 * 5 * 7).view(40, 2, 5, 7)
    kinds = {"crop": transforms.RandomCrop((5, 7), 4, fill=-2), "flip": transforms.RandomHorizontalFlip()}
    with seeded(1):
        expected = torch.stack([*map(transforms.Compose([kinds[step] for step in steps]), images)])
        following = torch.rand(2)
    with seeded(1):
        augment(images, steps, (-2.0,))
        assert torch.equal(torch.rand(2), following)
    assert torch.equal(images, expected)
