import io
import zipfile

import numpy as np

from stream_alp.formats.archive import write_archive


def test_no_member_stores_the_clock_time():
    file, learners = io.BytesIO(), {"group": {"weights": np.ones(3)}}
    write_archive(file, "model", 1, [b"{}"], learners, True, b"table", [b"blob"])
    times = [member.date_time for member in zipfile.ZipFile(file).infolist()]
    assert times == [zipfile.ZipInfo().date_time] * 5
