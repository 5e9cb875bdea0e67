"""Extract the photographs, screenshots and drawings of Debian packages, to fit and test the OOD detector.

apt-get download PACKAGE...
python tools/collect_non_skin_images.py OUTPUT_DIRECTORY *.deb

Each package gets a subdirectory. Icons and repeated images are skipped.
"""

import re
import subprocess
import sys
import tarfile
from pathlib import Path

from lesionlab.images.decoding import UnreadableImage, open_image
from lesionlab.images.resizing import downsample_image, resize_to_square

MIN_FILE_BYTES, MIN_SHORT_SIDE = 8000, 128


def read_image_files(package_path):
    """Yield the contents of each image in a package, including WebP images inside Qt resource files."""
    command = ["dpkg-deb", "--fsys-tarfile", package_path]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as process,
        tarfile.open(fileobj=process.stdout, mode="r|") as archive,
    ):
        for member in archive:
            suffix = Path(member.name).suffix.lower()
            if member.isfile() and suffix in (".jpg", ".jpeg", ".png", ".webp"):
                yield archive.extractfile(member).read()
            elif member.isfile() and suffix == ".rcc":
                content = archive.extractfile(member).read()
                for match in re.finditer(rb"RIFF(....)WEBP", content, re.DOTALL):
                    yield content[match.start() : match.end(1) + int.from_bytes(match[1], "little")]


def main(output_directory, *package_paths):
    thumbnail_keys = set()
    for package_path in package_paths:
        directory = output_directory / package_path.name.partition("_")[0]
        directory.mkdir(parents=True)
        for index, content in enumerate(read_image_files(package_path)):
            if len(content) < MIN_FILE_BYTES:
                continue
            try:
                image = downsample_image(open_image(content, 0), 0)
            except UnreadableImage:
                continue
            key = (resize_to_square(image.convert("L"), 8) // 16).tobytes()
            if min(image.size) >= MIN_SHORT_SIDE and key not in thumbnail_keys:
                thumbnail_keys.add(key)
                image.save(directory / f"{index:05d}.jpg", quality=95)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
