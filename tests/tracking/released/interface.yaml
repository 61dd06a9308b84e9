# The interface of the release a0c5a14. After the first configuration, only the sections that differ from it.
names: [BonesError, Comparison, Estimate, Explainer, Explanation, Game, Task, compare, explain]
compare: {budget: null, train: null, target: null, output: auto, returns: auto, takes: auto, reference: auto, seed: 0,
  device: cpu}
targets: [bones.blackboxes.gbt.GradientBoostedTrees, bones.blackboxes.mlp.MLP, bones.blackboxes.own.images.TimmModel,
  bones.blackboxes.own.recipes.FileModel, bones.blackboxes.own.recipes.PythonModel, bones.blackboxes.pretrained.Pretrained,
  bones.data.image_folder.ImageFolder, bones.data.monks.Monks, bones.data.own.table.OwnTable, bones.data.photographs.Imagenette,
  bones.data.photographs.Pet, bones.data.uci.Census, bones.data.uci.Credit, bones.data.uci.Magic, bones.data.uci.WBC,
  bones.explainers.control.Random, bones.explainers.neural.amortized.Amortized, bones.explainers.neural.fastshap.FastSHAP,
  bones.explainers.neural.fastshap_surrogate.SurrogateFastSHAP, bones.explainers.neural.unet_fastshap.UNetFastSHAP,
  bones.explainers.neural.vit_shapley.ViTShapley, bones.explainers.traditional.exact.Exact, bones.explainers.traditional.kernelshap.KernelSHAP,
  bones.explainers.traditional.leverage_shap.LeverageSHAP, bones.explainers.traditional.monte_carlo.MonteCarlo,
  bones.explainers.traditional.odd_gp.OddGP, bones.explainers.traditional.permutation.Permutation, bones.explainers.traditional.shapiq.Shapiq,
  bones.explainers.traditional.unbiased_kernelshap.UnbiasedKernelSHAP, bones.explainers.whitebox.dasp.DASP, bones.explainers.whitebox.deepshap.DeepSHAP,
  bones.explainers.whitebox.gradient_shap.GradientSHAP, bones.job.app.Start, bones.metrics.curves.ExclusionAUC,
  bones.metrics.curves.InclusionAUC, bones.metrics.distances.Kendall, bones.metrics.distances.L1, bones.metrics.distances.L2]
configurations:
  seed=0:
    budget: 128
    instances: 100
    seed: 0
    problem_seed: 0
    resume: false
    game: {removal: marginal, background: 100, output: probability, target: predicted, surrogate_steps: 3000, grid: 3}
    reference: {mode: auto, max_rows: 30000000000.0, budget: 32768}
    tracking: {experiment: '${oc.env:MLFLOW_EXPERIMENT_NAME,bones}', summary: true}
    blackbox:
      _target_: bones.blackboxes.mlp.MLP
      hidden: [64, 64]
      dropout: 0.5
      steps: 3000
      batch_size: 128
      learning_rate: 0.005
    explainer: {_target_: bones.explainers.traditional.kernelshap.KernelSHAP}
    metric:
      l1: {_target_: bones.metrics.distances.L1}
      l2: {_target_: bones.metrics.distances.L2}
      kendall: {_target_: bones.metrics.distances.Kendall}
    hardware: {device: auto, threads: null}
    dataset: {_target_: bones.data.monks.Monks}
  dataset=census:
    dataset: {sha256: 5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d}
  dataset=credit:
    instances: 20
    dataset: {sha256: 45bcf4df62ff2e237a74eb155cabfb4bbbc171219a0637daef44fdad07503dd0}
  dataset=csv:
    instances: null
    game: {removal: marginal, background: null, output: probability, target: predicted, surrogate_steps: 3000, grid: 3}
    dataset:
      path: ???
      target: ???
      task: auto
      drop: []
      categorical: []
      missing: []
      not_missing: []
      decimal: null
      day_first: null
      delimiter: null
      encoding: null
      sheet: null
      header_line: null
      skip_lines: []
  dataset=image_folder:
    instances: null
    game: {removal: auto, background: 100, output: probability, target: predicted, surrogate_steps: 300, grid: 3}
    reference: {mode: auto, max_rows: null, budget: 4096}
    blackbox:
      path: null
      pretrained: true
      precision: auto
      size: 224
      options: null
      head_steps: 1000
      finetune_epochs: 0
      batch_size: 64
      learning_rate: 1.0e-05
      architecture: vit_small_patch14_dinov2
      repository: facebook/dinov2-small
      resize: 256
      interpolation: bicubic
      mean: [0.485, 0.456, 0.406]
      std: [0.229, 0.224, 0.225]
    metric:
      l1: {}
      l2: {}
      kendall: {}
      inclusion_auc: {}
      exclusion_auc: {}
    dataset: {path: '???', train_limit: null}
  dataset=imagenette:
    instances: 20
    game: {removal: auto, background: 100, output: probability, target: predicted, surrogate_steps: 300, grid: 3}
    reference: {mode: auto, max_rows: null, budget: 4096}
    blackbox:
      path: null
      pretrained: true
      precision: auto
      size: 224
      options: null
      head_steps: 1000
      finetune_epochs: 0
      batch_size: 64
      learning_rate: 1.0e-05
      architecture: vit_small_patch14_dinov2
      repository: facebook/dinov2-small
      resize: 256
      interpolation: bicubic
      mean: [0.485, 0.456, 0.406]
      std: [0.229, 0.224, 0.225]
    metric:
      l1: {}
      l2: {}
      kendall: {}
      inclusion_auc: {}
      exclusion_auc: {}
    dataset: {md5: 3df6f0d01a2c9592104656642f5e78a3, train_limit: null}
  dataset=magic:
    dataset: {sha256: e9314b7ebd4b4b59a3b3d65f7316663963777b16a46786877651dbbaa640b36a}
  dataset=pet:
    instances: 20
    game: {removal: auto, background: 100, output: probability, target: predicted, surrogate_steps: 300, grid: 3}
    reference: {mode: auto, max_rows: null, budget: 4096}
    blackbox:
      path: null
      pretrained: true
      precision: auto
      size: 224
      options: null
      head_steps: 1000
      finetune_epochs: 0
      batch_size: 64
      learning_rate: 1.0e-05
      architecture: vit_small_patch14_dinov2
      repository: facebook/dinov2-small
      resize: 256
      interpolation: bicubic
      mean: [0.485, 0.456, 0.406]
      std: [0.229, 0.224, 0.225]
    metric:
      l1: {}
      l2: {}
      kendall: {}
      inclusion_auc: {}
      exclusion_auc: {}
    dataset: {images_md5: 5c4f3ee8e5d25df40f4fd59a7f44e54c, annotations_md5: 95a8c909bbe2e81eed6a22bccdf3f68f, train_limit: null}
  dataset=wbc:
    dataset: {sha256: 402c585309c399237740f635ef9919dc512cca12cbeb20de5e563a4593f22b64}
  blackbox=dinov2_small:
    blackbox:
      path: null
      pretrained: true
      precision: auto
      size: 224
      options: null
      head_steps: 1000
      finetune_epochs: 0
      batch_size: 64
      learning_rate: 1.0e-05
      architecture: vit_small_patch14_dinov2
      repository: facebook/dinov2-small
      resize: 256
      interpolation: bicubic
      mean: [0.485, 0.456, 0.406]
      std: [0.229, 0.224, 0.225]
  blackbox=file:
    reference: {mode: auto, max_rows: 50000000.0, budget: 2048}
    blackbox: {path: '???', returns: auto, classes: null, images: null}
  blackbox=gbt:
    reference: {mode: auto, max_rows: 50000000.0, budget: 2048}
    blackbox: {trees: 100, leaves: 31, learning_rate: 0.1}
  blackbox=python:
    reference: {mode: auto, max_rows: 50000000.0, budget: 2048}
    blackbox:
      model: {}
      path: null
      takes: auto
      returns: auto
      classes: null
      images: null
  blackbox=resnet18:
    blackbox:
      path: null
      pretrained: true
      precision: auto
      size: 224
      options: null
      head_steps: 1000
      finetune_epochs: 0
      batch_size: 64
      learning_rate: 1.0e-05
      architecture: resnet18
      repository: timm/resnet18.a1_in1k
      resize: 235
      interpolation: bicubic
      mean: [0.485, 0.456, 0.406]
      std: [0.229, 0.224, 0.225]
  blackbox=timm:
    blackbox: {architecture: '???', path: '???', options: null, precision: auto, classes: null, size: null, resize: null,
      interpolation: null, mean: null, std: null}
  blackbox=vit_base:
    blackbox:
      path: null
      pretrained: true
      precision: auto
      size: 224
      options: {norm_eps: 1.0e-12}
      head_steps: 1000
      finetune_epochs: 0
      batch_size: 64
      learning_rate: 1.0e-05
      architecture: vit_base_patch16_224
      repository: google/vit-base-patch16-224
      resize: null
      interpolation: bilinear
      mean: [0.5, 0.5, 0.5]
      std: [0.5, 0.5, 0.5]
  blackbox=vit_tiny:
    blackbox:
      path: null
      pretrained: true
      precision: auto
      size: 224
      options: null
      head_steps: 1000
      finetune_epochs: 0
      batch_size: 64
      learning_rate: 1.0e-05
      architecture: vit_tiny_patch16_224
      repository: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
      resize: 248
      interpolation: bicubic
      mean: [0.5, 0.5, 0.5]
      std: [0.5, 0.5, 0.5]
  explainer=amortized:
    explainer: {steps: 5000, batch_size: 256, labelled_rows: 40000, walks: 100, learning_rate: 0.005, width: 128,
      depth: 3, mix: 0.9}
  explainer=dasp:
    explainer: {sizes: 32}
  explainer=exact:
    explainer: {max_rows: 30000000000.0}
  explainer=fastshap:
    explainer: {steps: 4000, batch_size: 128, pairs: 64, learning_rate: 0.005, width: 128, depth: 3, mix: 0.9}
  explainer=fastshap_surrogate:
    explainer: {steps: 4000, batch_size: 128, pairs: 16, learning_rate: 0.005, width: 128, depth: 3, mix: 0.9, surrogate_steps: 3000}
  explainer=odd_gp:
    explainer: {max_budget: 2048}
  explainer=shapiq:
    explainer: {approximator: KernelSHAP, options: null}
  explainer=vit_shapley:
    explainer: {steps: 300, batch_size: 32, learning_rate: 0.001, pairs: 8, labelled_images: 1152, mix: 0, width: 64,
      tune_backbone: false}
  metric=exclusion_auc:
    metric:
      exclusion_auc: {}
  metric=inclusion_auc:
    metric:
      inclusion_auc: {}
  metric=kendall:
    metric:
      kendall: {}
  metric=l1:
    metric:
      l1: {}
  metric=l2:
    metric:
      l2: {}
  hardware=cpu:
    hardware: {device: cpu, threads: null}
  hardware=gpu:
    hardware: {device: gpu, threads: null}
  hardware=parallel:
    hardware: {device: auto, threads: null, workers: null}
  hardware=slurm:
    hardware: {device: auto, threads: '${hardware.cpus}', partition: null, time: 240, memory: 8, cpus: 2, gpus: 0}
  +experiment=image:
    budget: 2048
    game: {removal: surrogate, background: 100, output: probability, target: predicted, surrogate_steps: 30000,
      grid: null}
    reference: {mode: sampled, max_rows: null, budget: 32768}
    blackbox:
      path: null
      pretrained: true
      precision: auto
      size: 224
      options: null
      head_steps: 1000
      finetune_epochs: 25
      batch_size: 64
      learning_rate: 1.0e-05
      architecture: vit_tiny_patch16_224
      repository: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
      resize: 248
      interpolation: bicubic
      mean: [0.5, 0.5, 0.5]
      std: [0.5, 0.5, 0.5]
    metric:
      l1: {}
      l2: {}
      kendall: {}
      inclusion_auc: {}
      exclusion_auc: {}
    dataset: {md5: 3df6f0d01a2c9592104656642f5e78a3, train_limit: null}
  +experiment=image_quick:
    budget: 64
    instances: 20
    game: {removal: auto, background: 100, output: probability, target: predicted, surrogate_steps: 300, grid: 3}
    reference: {mode: auto, max_rows: null, budget: 4096}
    blackbox:
      path: null
      pretrained: true
      precision: auto
      size: 224
      options: null
      head_steps: 1000
      finetune_epochs: 0
      batch_size: 64
      learning_rate: 1.0e-05
      architecture: vit_small_patch14_dinov2
      repository: facebook/dinov2-small
      resize: 256
      interpolation: bicubic
      mean: [0.485, 0.456, 0.406]
      std: [0.229, 0.224, 0.225]
    metric:
      l1: {}
      l2: {}
      kendall: {}
      inclusion_auc: {}
      exclusion_auc: {}
    dataset: {md5: 3df6f0d01a2c9592104656642f5e78a3, train_limit: 1300}
  +experiment=quick: {budget: 32}
  dataset=pet explainer=fastshap:
    instances: 20
    game: {removal: auto, background: 100, output: probability, target: predicted, surrogate_steps: 300, grid: 3}
    reference: {mode: auto, max_rows: null, budget: 4096}
    blackbox:
      path: null
      pretrained: true
      precision: auto
      size: 224
      options: null
      head_steps: 1000
      finetune_epochs: 0
      batch_size: 64
      learning_rate: 1.0e-05
      architecture: vit_small_patch14_dinov2
      repository: facebook/dinov2-small
      resize: 256
      interpolation: bicubic
      mean: [0.485, 0.456, 0.406]
      std: [0.229, 0.224, 0.225]
    explainer: {steps: 300, batch_size: 16, pairs: 4, learning_rate: 0.002, width: 16, depth: 3, mix: 0, labelled_images: 640}
    metric:
      l1: {}
      l2: {}
      kendall: {}
      inclusion_auc: {}
      exclusion_auc: {}
    dataset: {images_md5: 5c4f3ee8e5d25df40f4fd59a7f44e54c, annotations_md5: 95a8c909bbe2e81eed6a22bccdf3f68f, train_limit: null}
