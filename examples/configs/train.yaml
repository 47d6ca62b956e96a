# A training configuration. I1Loader.from_config and `torch-i1 check-tokens` both read it.
root: data

model:                      # yours: torch_i1 leaves other sections alone
  text_length: 256

data:
  source: ${root}/pexels
  size: 256
  batch_size: 64
  repeat: true
  caption_dropout: 0.1
  dtype: bfloat16
  tokenize:
    path: google-t5/t5-small
    max_length: ${model.text_length}
  num_workers: 2
