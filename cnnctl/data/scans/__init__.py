"""Files that hold pictures: DICOM, NIfTI, TIFF stacks, LabelMe's JSON and Parquet."""
