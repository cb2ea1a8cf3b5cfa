"""The recipe for segmentation: a U-Net, or a decoder on a frozen backbone."""
