"""Train torchvision's Faster R-CNN on annotated images. It needs torchvision, which is no dependency of Shardwright.

prep to-tfrecord VOC_OR_COCO_OR_YOLO_FOLDER --output objects
python detector.py objects detector.pt [EPOCHS]
"""

import json
import sys
from pathlib import Path

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

from shardwright.reader.torch import TorchBatches

SIDE = 320


def targets_of(batch):
    """Our boxes are ymin, xmin, ymax and xmax from 0 to 1, and torchvision's start with x and are in pixels."""
    return [
        {"boxes": boxes[:length, [1, 0, 3, 2]] * SIDE, "labels": labels[:length]}
        for boxes, labels, length in zip(batch["boxes"], batch["boxes_label"], batch["boxes_length"], strict=True)
    ]


def main(dataset, output, epochs=10):
    classes = json.loads(Path(dataset, "manifest.json").read_text())["features"]["boxes_label"]["classes"]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # For a real task, start from pretrained weights with weights_backbone="DEFAULT".
    model = fasterrcnn_mobilenet_v3_large_320_fpn(num_classes=len(classes), weights_backbone=None).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    columns = ["image", "boxes", "boxes_label"]
    batches = TorchBatches(dataset, batch_size=4, shuffle_seed=0, image_size=SIDE, augment=True, columns=columns)
    for epoch in range(1, int(epochs) + 1):
        losses = []
        for batch in batches:
            batch = {key: values.to(device) for key, values in batch.items()}
            images = batch["image"].permute(0, 3, 1, 2).expand(-1, 3, -1, -1) / 255
            loss = sum(model(list(images), targets_of(batch)).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.4f}")
    torch.save(model.state_dict(), output)


if __name__ == "__main__":
    main(*sys.argv[1:])
