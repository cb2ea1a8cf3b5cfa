"""The folder arrangements (layouts) that cnnctl recognises. Their order does not matter."""

from cnnctl.data.discover.layout import Layout
from cnnctl.data.discover.layouts.annotation_files import AnnotationFiles
from cnnctl.data.discover.layouts.class_folders import ClassFolders
from cnnctl.data.discover.layouts.label_tables import LabelTables
from cnnctl.data.discover.layouts.labelme import LabelMe
from cnnctl.data.discover.layouts.mask_pictures import MaskPictures
from cnnctl.data.discover.layouts.nnunet import NnUNet
from cnnctl.data.discover.layouts.pascal_voc import PascalVoc
from cnnctl.data.discover.layouts.pascal_voc_boxes import PascalVocBoxes
from cnnctl.data.discover.layouts.unlabelled import Unlabelled
from cnnctl.data.discover.layouts.yolo import Yolo

LAYOUTS: tuple[Layout, ...] = (
    AnnotationFiles(),
    ClassFolders(),
    LabelMe(),
    LabelTables(),
    MaskPictures(),
    NnUNet(),
    PascalVoc(),
    PascalVocBoxes(),
    Unlabelled(),
    Yolo(),
)
