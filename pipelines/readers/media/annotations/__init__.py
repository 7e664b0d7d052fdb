"""Folders of images with boxes and masks, in the layouts of COCO, Pascal VOC and YOLO."""
