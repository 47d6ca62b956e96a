# torch-i1 check-tokens --config examples/configs/audit.yaml --quiet
tokenizer:
  path: google-t5/t5-small
  padding_side: left
  special_tokens: ["<|soi|>", "<|eoi|>"]
  max_length: 256

audio_encoder:              # loaded only if a clip has no stored tokens
  path: facebook/encodec_24khz

flows:
  captions:                 # every caption, through the tokenizer; images are not decoded
    source: data/pexels
  stored:                   # an int64 feature of the records
    source: data/vq
    feature: tokens
    codebook_size: 8192
  v2s:                      # audio files under root, whose tokens are under tokens_root
    index: speech.csv
    column: speech
    root: audio
    tokens_root: tokens
    codebook_size: 4096
  t2s:
    index: clips.jsonl
    column: audio_path
