# Snakemake needs this file even without conda. The wrapper runs the wsvd that is on the PATH.
# To have conda supply it instead, list your wheel or git URL under a `- pip:` entry here.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
