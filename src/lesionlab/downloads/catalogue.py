"""The public data sets that `fetch` supports. docs/fetch.md gives the source of each URL and checksum."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RemoteFile:
    """A file to download. `size` (bytes) and `sha256` (hexadecimal) are verified if they are set."""

    name: str
    url: str
    size: int | None = None
    sha256: str | None = None

    @property
    def is_archive(self) -> bool:
        """Whether the file is a zip archive to extract."""
        return self.name.endswith(".zip")


@dataclass(frozen=True)
class PublicDataset:
    """A data set's files and attribution."""

    title: str
    licence: str
    citations: tuple[str, ...]
    files: tuple[RemoteFile, ...]
    """Tables first, so that a wrong URL fails before the long download."""


def _create_isic_file(year: int, name: str, size: int | None = None, sha256: str | None = None) -> RemoteFile:
    return RemoteFile(name, f"https://isic-archive.s3.amazonaws.com/challenges/{year}/{name}", size, sha256)


DATAVERSE_URL = "https://dataverse.harvard.edu/api/access/datafile"
NON_COMMERCIAL_LICENCE = (
    "CC BY-NC 4.0 (attribution, no commercial use), https://creativecommons.org/licenses/by-nc/4.0/"
)
HAM10000_CITATION = (
    "Tschandl, Rosendahl and Kittler. The HAM10000 dataset, a large collection of multi-source dermatoscopic "
    "images of common pigmented skin lesions. Scientific Data 5, 180161 (2018). "
    "https://doi.org/10.1038/sdata.2018.161"
)

PUBLIC_DATASETS = {
    "ham10000": PublicDataset(
        "HAM10000: 10,015 images, 2.8 GB",
        NON_COMMERCIAL_LICENCE,
        (HAM10000_CITATION,),
        (
            RemoteFile(
                "HAM10000_metadata.csv",
                f"{DATAVERSE_URL}/4338392?format=original",
                690_218,
                "de17ec44cb25ea9c3f6378ba18d69224c740afd62e86ec2edc6a894d6aa663d3",
            ),
            RemoteFile(
                "HAM10000_images_part_1.zip",
                f"{DATAVERSE_URL}/3172585",
                1_366_522_108,
                "6202a599129c2efe81c25aea8586d422eeda8a4fae5df49dd7b7bbf956d419db",
            ),
            RemoteFile(
                "HAM10000_images_part_2.zip",
                f"{DATAVERSE_URL}/3172584",
                1_403_566_547,
                "9677f30118c21ecc667a147de369d89acb25efab046fd32f6b13ad677ce2d6d0",
            ),
        ),
    ),
    "isic2018-test": PublicDataset(
        "ISIC 2018 task 3 test set: 1,512 images, 0.4 GB",
        NON_COMMERCIAL_LICENCE,
        (
            "Codella et al. Skin lesion analysis toward melanoma detection 2018: a challenge hosted by the "
            "International Skin Imaging Collaboration (ISIC). https://arxiv.org/abs/1902.03368",
            HAM10000_CITATION,
        ),
        (
            _create_isic_file(
                2018,
                "ISIC2018_Task3_Test_GroundTruth.zip",
                12_202,
                "461561de4d490b9f44bd6f2efd87046cd91ac7ee430ef8e97443c7c33b2912ce",
            ),
            _create_isic_file(
                2018,
                "ISIC2018_Task3_Test_Input.zip",
                420_586_171,
                "aa90bd5308259bf5fdcc6048b09dd70416d527d1200e5148aef8ae94f8678b60",
            ),
        ),
    ),
    "isic2019": PublicDataset(
        "ISIC 2019 training set: 25,331 images, 9.8 GB",
        NON_COMMERCIAL_LICENCE,
        (
            "BCN_20000 Dataset: (c) Department of Dermatology, Hospital Clínic de Barcelona",
            "HAM10000 Dataset: (c) by ViDIR Group, Department of Dermatology, Medical University of Vienna; "
            "https://doi.org/10.1038/sdata.2018.161",
            "MSK Dataset: (c) Anonymous; https://arxiv.org/abs/1710.05006; https://arxiv.org/abs/1902.03368",
        ),
        (
            _create_isic_file(
                2019,
                "ISIC_2019_Training_GroundTruth.csv",
                1_291_479,
                "aa88e9638fe4df9ef330dc4ba22fa4bd475c44af692fffb870c73091ab25cdcd",
            ),
            _create_isic_file(
                2019,
                "ISIC_2019_Training_Metadata.csv",
                1_214_351,
                "d93994a8ed201d474de9a7af7e17ec30929cbc4a5220659ecbde17cbe83e9316",
            ),
            _create_isic_file(
                2019,
                "ISIC_2019_Training_Input.zip",
                9_771_618_190,
                "5075020b720c8f1b9b7f3ff85326c55ce0435e5906c41fbd338994feef886df1",
            ),
        ),
    ),
    "isic2020": PublicDataset(
        "ISIC 2020 training set: 33,126 images, 24.7 GB",
        NON_COMMERCIAL_LICENCE,
        (
            "International Skin Imaging Collaboration. SIIM-ISIC 2020 Challenge Dataset (2020). "
            "https://doi.org/10.34970/2020-ds01",
            "Rotemberg et al. A patient-centric dataset of images and metadata for identifying melanomas "
            "using clinical context. Scientific Data 8, 34 (2021). "
            "https://doi.org/10.1038/s41597-021-00815-z",
        ),
        (
            _create_isic_file(
                2020,
                "ISIC_2020_Training_GroundTruth_v2.csv",
                2_387_418,
                "a1c7c97c59e5f49232dfe3b6f6817efaaee5dbf9bcb4ce584c1889e641be5c4e",
            ),
            _create_isic_file(
                2020,
                "ISIC_2020_Training_Duplicates.csv",
                11_500,
                "ddfd6c2d42430bd3581f3b2116bdb1433462a7109c715a02bf7f51115fcfabce",
            ),
            _create_isic_file(2020, "ISIC_2020_Training_JPEG.zip", 24_707_698_022),
        ),
    ),
}
