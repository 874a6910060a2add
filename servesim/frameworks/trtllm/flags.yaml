# The flags of `trtllm-serve`, and the keys of its YAML file that recipes set. They were read from
# its source, and not checked against its parser. frameworks/arguments.py describes the notation.
silent: >
  allow-request-chat-template chat-template= config|extra-llm-api-options= custom-module-dirs=
  custom-tokenizer= disagg-cluster-uri= enable-iter-perf-stats enable-iter-req-stats
  enable-sleep-mode fail-fast-on-attention-window-too-large generation-config= gpus-per-node=
  guided-decoding-backend= hf-revision|revision= host= log-level= media-io-kwargs=
  metadata-server-config-file= middleware= num-media-load-workers= otlp-traces-endpoint= port=
  print-iter-log reasoning-parser= report-addr= return-perf-metrics served-model-name= set=
  telemetry tokenizer= tool-parser= trust-remote-code
significant: >
  agent-percentage=0,0.0 agent-types= attention-dp-config.enable-balance backend=pytorch
  cache-transceiver-config= context-parallel-size|cp-size=1 cuda-graph-config=
  cuda-graph-config.batch-sizes=... cuda-graph-config.enable-padding
  cuda-graph-config.max-batch-size= disable-overlap-scheduler dtype=auto,bfloat16,float16
  enable-attention-dp enable-locality-domains enable-visual-gen grpc grpc-protocol=
  kv-cache-config.dtype|kv-cache-dtype= kv-cache-config.enable-block-reuse
  kv-cache-config.free-gpu-memory-fraction|free-gpu-memory-fraction|kv-cache-free-gpu-memory-fraction=
  kv-cache-config.host-cache-size= kv-cache-config.max-tokens= max-beam-width=1
  moe-cluster-parallel-size|cluster-size=1 moe-expert-parallel-size|ep-size=
  num-input-processor-workers= num-postprocess-workers=0 num-serve-frontends=1
  pipeline-parallel-size|pp-size= post-processor-hook= server-role=
  speculative-config.decoding-type=mtp speculative-config.max-draft-len=
  speculative-config.num-nextn-predict-layers= tensor-parallel-size|tp-size= video-pruning-rate=
