_target_: mine.SampledContributions
paired: true
