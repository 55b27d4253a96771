"""python export_resnet.py FOLDER [SIDE]: exports a pretrained ResNet-18, with an input for classify.c."""

import sys
from pathlib import Path

import timm
import torch

import fusewright.torch

folder, side = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 224
model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
image = torch.randn(1, 3, side, side)  # a real one would be normalized to about this
fusewright.torch.export(torch.export.export(model, (image,)), folder / "resnet18.fwg")
image.numpy().tofile(folder / "image.f32")
best = model(image)[0].topk(5)
for index, score in zip(best.indices.tolist(), best.values.tolist(), strict=True):
    print(f"{index} {score:.4f}")
