"""Reads users' manifests, and keeps the file and line of each value."""

from lagproof.manifest.document import Document, FieldPath, ManifestError, parse_path
from lagproof.manifest.files import read
from lagproof.manifest.spelling import check_spelling

__all__ = ["Document", "FieldPath", "ManifestError", "check_spelling", "parse_path", "read"]
