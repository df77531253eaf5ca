//! The links of a GPU machine: topology files, detection, paths, NIC choice and rings.
