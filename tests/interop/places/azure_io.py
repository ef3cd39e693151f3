"""Lets PyIceberg write the Azure locations that Spark writes."""

import re

from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.typedef import EMPTY_DICT, Properties


class AzureFileIO(PyArrowFileIO):
    """PyArrowFileIO takes all of `container@account.dfs.core.windows.net` for the container's name."""

    @staticmethod
    def parse_location(location: str, properties: Properties = EMPTY_DICT) -> tuple[str, str, str]:
        return PyArrowFileIO.parse_location(re.sub(r"@[^/]+", "", location, count=1), properties)
