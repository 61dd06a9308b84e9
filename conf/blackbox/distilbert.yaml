defaults: [huggingface, _self_]
path: distilbert/distilbert-base-uncased-finetuned-sst-2-english
