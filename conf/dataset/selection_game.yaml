defaults:
  - override /modality@_global_: plain

_target_: bones.builtin.PublishedGames
family: BikeSharing_FeatureSelection_Game/12
url: https://raw.githubusercontent.com/mmschlk/shapiq/54c64142bc062ac68c1df037cfd4e6e595d1a901/data/precomputed_games
