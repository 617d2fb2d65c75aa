name: napari-fuzzy-pathology
display_name: Fuzzy Pathology
visibility: public
icon: napari_fuzzy_pathology.viewer:icon.svg
categories: [Segmentation, Image Processing, Measurement, Visualization, IO]
contributions:
  commands:
    - id: napari-fuzzy-pathology.nuclei
      title: Find nuclei
      python_name: napari_fuzzy_pathology.viewer.widgets.nuclei:NucleiWidget
    - id: napari-fuzzy-pathology.tissue
      title: Map tissue
      python_name: napari_fuzzy_pathology.viewer.widgets.tissue:TissueWidget
    - id: napari-fuzzy-pathology.segment
      title: Segment colours
      python_name: napari_fuzzy_pathology.viewer.widgets.segment:SegmentWidget
    - id: napari-fuzzy-pathology.cohort
      title: Run on a folder
      python_name: napari_fuzzy_pathology.viewer.widgets.cohort:CohortWidget
    - id: napari-fuzzy-pathology.open_slide
      title: Open a slide…
      python_name: napari_fuzzy_pathology.viewer.file_menu:open_slide
    - id: napari-fuzzy-pathology.read
      title: Read a slide or results
      python_name: napari_fuzzy_pathology.viewer.reader:get_reader
    - id: napari-fuzzy-pathology.immunohistochemistry
      title: Colon, immunohistochemistry
      python_name: napari_fuzzy_pathology.viewer.sample_data:immunohistochemistry
    - id: napari-fuzzy-pathology.synthetic_smear
      title: Synthetic smear
      python_name: napari_fuzzy_pathology.viewer.sample_data:synthetic_smear
    - id: napari-fuzzy-pathology.slide
      title: Skin slide, H&E (2 MB download)
      python_name: napari_fuzzy_pathology.viewer.sample_data:slide
  widgets:
    - command: napari-fuzzy-pathology.nuclei
      display_name: Find nuclei
    - command: napari-fuzzy-pathology.tissue
      display_name: Map tissue
    - command: napari-fuzzy-pathology.segment
      display_name: Segment colours
    - command: napari-fuzzy-pathology.cohort
      display_name: Run on a folder
  menus:
    napari/file/io_utilities:
      - command: napari-fuzzy-pathology.open_slide
    napari/layers/segment:
      - command: napari-fuzzy-pathology.nuclei
      - command: napari-fuzzy-pathology.segment
    napari/layers/classify:
      - command: napari-fuzzy-pathology.tissue
  readers:
    - command: napari-fuzzy-pathology.read
      accepts_directories: true
      filename_patterns:
        - "*.svs"
        - "*.ndpi"
        - "*.mrxs"
        - "*.scn"
        - "*.dcm"
        - "*.vms"
        - "*.vmu"
        - "*.bif"
        - "*.svslide"
        - "*.czi"
        - "*.avs"
        - "*.qptiff"
        - "*.zarr"
        - "*.ome.tif"
        - "*.ome.tiff"
        - "*.ome.btf"
        # These cannot be read, and get advice.
        - "*.vsi"
        - "*.isyntax"
        - "*.i2syntax"
        - "*.kfb"
        - "*.sdpc"
        - "*.afi"
        - "*.ndpis"
  sample_data:
    - command: napari-fuzzy-pathology.immunohistochemistry
      key: immunohistochemistry
      display_name: Colon, immunohistochemistry
    - command: napari-fuzzy-pathology.synthetic_smear
      key: synthetic_smear
      display_name: Synthetic smear
    - command: napari-fuzzy-pathology.slide
      key: slide
      display_name: Skin slide, H&E (2 MB download)
