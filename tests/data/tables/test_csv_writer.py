import numpy as np

from cnnctl.data.tables.csv_writer import csv_rows


def test_each_kind_of_column_is_written_safely():
    columns = [
        np.arange(2),
        ["=1+1", 'a,"b"'],
        np.array(["-5", "100%s"]),
        np.array([1 / 3, 1e-9], np.float32),
        np.array([True, False]),
    ]
    assert csv_rows(columns) == b'0,\'=1+1,-5,0.3333333,1\n1,"a,""b""",100%s,1e-09,0\n'
