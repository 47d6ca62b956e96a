# The parts of an OMaDA training configuration that the audit reads. It ignores the rest.
#   torch-i1 check-tokens --config examples/configs/omada.yaml --samples 1000
# Where a clip has no stored tokens, add trust_remote_code=true or audio_encoder.object=module:attribute.
model:
  omada:
    tokenizer_path: GSAI-ML/LLaDA-8B-Instruct
  vq_model_audio:
    vq_model_name: Emova-ollm/emova_speech_tokenizer_hf

dataset:
  preprocessing:
    max_seq_length: 128
    max_aud_length: 256
  params:
    video_speech_dataset:                       # the flow v2s
      index_path: data/openvid-speech.csv       # no header; the first column names a clip
      audio_root: data/video-speech
      speech_dir_name: openvid-speech-trunc
      precomputed_tokens_root: cache/openvid-speech-tokens
    audio_data:                                 # the flow t2s
      - name: jsonl
        jsonl_path: data/speech.jsonl
        audio_key: speech
        audio_root: data/speech
        precomputed_tokens_root: cache/speech-tokens
