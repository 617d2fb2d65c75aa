"""``python -m napari_fuzzy_pathology`` is the ``fuzzy-pathology`` command."""

from .cli.app import main

if __name__ == "__main__":
    main()
