"""The steps of a library call that several modalities share. This folder is not a modality itself."""
