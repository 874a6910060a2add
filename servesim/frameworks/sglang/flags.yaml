# The flags of SGLang's server in 1.0.1 and 0.5.9, and older ones that recipes still pass.
# frameworks/arguments.py describes the notation.
silent: >
  admin-api-key= allow-local-media-files allow-private-media-hosts allowed-local-media-paths=...
  allowed-media-domains=... api-key= asr-max-buffer-seconds= asr-max-concurrent-sessions=
  base-gpu-id= bucket-e2e-request-latency=... bucket-inter-token-latency=...
  bucket-time-to-first-token=... chat-template= checkpoint-engine-wait-weights-before-ready
  checkpoint-prepare-on-startup collect-tokens-histogram completion-template= config=
  constrained-json-disable-any-whitespace constrained-json-max-whitespace-cnt=
  constrained-json-whitespace-pattern= crash-dump-folder= cuda-graph-persistence-config=
  cuda-graph-persistence= custom-sigquit-handler= custom-weight-loader=... decode-log-interval=
  decrypted-config-file= decrypted-draft-config-file= default-chat-template-kwargs=
  delete-ckpt-after-loading device= disable-fast-image-processor disable-outlines-disk-cache
  disaggregation-bootstrap-port= disaggregation-decode-dp= disaggregation-decode-tp=
  disaggregation-ib-device= disaggregation-prefill-pp= disaggregation-transfer-backend=
  dist-init-addr|nccl-init-addr= dist-timeout= download-dir= enable-cache-report
  enable-custom-logit-processor enable-draft-weights-cpu-backup enable-expert-distribution-metrics
  enable-forward-pass-metrics enable-http2 enable-memory-saver enable-metrics
  enable-metrics-for-all-schedulers enable-mfu-metrics enable-p2p-check enable-profile-cuda-graph
  enable-request-time-stats-logging enable-response-store enable-ssl-refresh enable-strict-thinking=
  enable-trace enable-weights-cpu-backup engine-info-bootstrap-port=
  expert-balancedness-report-mode= export-metrics-to-file export-metrics-to-file-dir=
  extra-metric-labels= fastapi-root-path= file-storage-path= forward-pass-metrics-ipc-name=
  forward-pass-metrics-worker-id= gated-launch-port= gc-freeze-on-idle-secs=
  gc-warning-threshold-secs= generation-tokens-buckets=... gpu-id-step= grammar-backend= grpc-port=
  grpc-response-timeout-secs= hf-chat-template-name= host= http2-initial-connection-window-size=
  http2-max-concurrent-streams= image-processor-backend= incremental-streaming-output
  kv-events-config= load-format= load-publish-endpoint= load-snapshot-publish-interval=
  log-level-http= log-level= log-requests log-requests-format= log-requests-level=
  log-requests-target=... log-schedule-decisions media-url-max-file-size-mb= media-url-timeout=
  mm-max-concurrent-calls= mm-per-request-timeout= model-checksum= model-config-parser=
  model-loader-extra-config= modelexpress-config= modelopt-checkpoint-restore-path=
  modelopt-checkpoint-save-path= modelopt-export-path= mooncake-ib-device= nccl-port= nnodes=
  node-rank= num-continuous-decode-steps= otlp-service-name= otlp-traces-endpoint= port=
  pre-warm-nccl preferred-sampling-params= prefill-delayer-forward-passes-buckets=...
  prefill-delayer-wait-seconds-buckets=... prefill-round-robin-balance prompt-tokens-buckets=...
  random-seed= reasoning-parser= remote-instance-weight-loader-backend=
  remote-instance-weight-loader-seed-instance-ip=
  remote-instance-weight-loader-seed-instance-service-port=
  remote-instance-weight-loader-send-weights-group-ports=
  remote-instance-weight-loader-start-seed-via-transfer-engine return-input-ids return-output-ids
  revision= sampling-defaults= served-model-name= show-time-cost sidecar-args= sidecar=
  skip-server-warmup sleep-on-idle soft-watchdog-timeout= spec-trace-dir=
  speculative-draft-load-format= speculative-draft-model-revision= ssl-ca-certs= ssl-certfile=
  ssl-keyfile-password= ssl-keyfile= startup-weight-load-mode= stream-output
  stream-response-default-include-usage tokenizer-metrics-allowed-custom-labels=...
  tokenizer-metrics-custom-labels-header= tokenizer-mode= tokenizer-path= tool-call-parser=
  tool-server= trace-modules= trust-mm-content-hashes trust-remote-code trust-request-chat-template
  use-ray uvicorn-access-log-exclude-prefixes=... warmups= watchdog-timeout= weight-cache-mode=
  weight-cache-socket= weight-cache-timeout= weight-cache-transport= weight-loader-disable-mmap
  weight-loader-drop-cache-after-load weight-loader-prefetch-checkpoints
  weight-loader-prefetch-num-threads= weight-version=
significant: >
  abort-on-priority-when-disabled allow-auto-truncate attention-backend=
  attn-cp-size|attention-context-parallel-size=1 attn-dp-size|attention-data-parallel-size=
  batch-notify-size= bf16-gemm-backend= boundary-reduction= c128-page-size= chunked-prefill-size=
  context-length= cp-kv-layout= cp-strategy= cpu-offload-gb=0 cuda-graph-backend-decode=full
  cuda-graph-backend-prefill=breakable cuda-graph-bs-decode|cuda-graph-bs=...
  cuda-graph-bs-prefill=... cuda-graph-config= cuda-graph-max-bs-decode|cuda-graph-max-bs=
  cuda-graph-max-bs-prefill= cuda-graph-max-seq-len-prefill=
  cuda-graph-prefill-max-context|context-bucket= dcp-comm-backend= dcp-replicate-q-proj!
  dcp-size|decode-context-parallel-size=1 debug-cuda-graph debug-tensor-dump-inject=
  debug-tensor-dump-input-file= debug-tensor-dump-layers=... debug-tensor-dump-output-folder=
  decode-attention-backend= decoupled-spec-bind-endpoint= decoupled-spec-connect-endpoints=
  decoupled-spec-rank= decoupled-spec-role= deepep-config= deepep-dispatcher-output-dtype=
  deepep-mode=auto deepep-v2-mode= default-priority-value= dense-dwdp-size= detokenizer-worker-num=1
  device-lora-eviction-policy= disable-aiter-allreduce-fusion-in-decode
  disable-aiter-allreduce-fusion-in-prefill disable-attn-tp-gather disable-chunked-prefix-cache
  disable-cuda-graph disable-cuda-graph-padding disable-custom-all-reduce disable-decode-cuda-graph
  disable-flashinfer-autotune disable-flashinfer-cutlass-moe-fp4-allgather
  disable-hicache-numa-detect disable-hybrid-swa-memory disable-multimodal
  disable-normalize-embedding disable-overlap-schedule disable-prefill-cuda-graph
  disable-priority-preemption disable-radix-cache disable-shared-experts-fusion
  disable-tokenizer-batch-decode disaggregation-decode-allocation-policy=
  disaggregation-decode-enable-offload-kvcache disaggregation-decode-enable-radix-cache
  disaggregation-decode-extra-slots= disaggregation-decode-first-token-stream=
  disaggregation-decode-host-receive-threshold= disaggregation-decode-polling-interval=
  disaggregation-decode-radix-cache-prompt-only disaggregation-decode-retraction-backup=
  disaggregation-enable-kv-checksum disaggregation-max-top-logprobs-num= disaggregation-mode=null
  dllm-algorithm-config= dllm-algorithm= dllm-fdfo! dp-size|data-parallel-size=
  ds-channel-config-path= ds-heavy-channel-num= ds-heavy-channel-type= ds-heavy-token-num=
  ds-sparse-decode-threshold= dsa-decode-backend= dsa-paged-mqa-logits-backend= dsa-prefill-backend=
  dsa-topk-backend= dsa-triton-union= dsv4-attn-backend= dsv4-prefill-backend=
  dtype=auto,bfloat16,float16,half dwdp-size= dynamic-batch-tokenizer-batch-size=
  dynamic-batch-tokenizer-batch-timeout= elastic-ep-backend= elastic-ep-initial-size=
  elastic-ep-join-mode= elastic-ep-join-rank-offset= elastic-ep-retiree-lifecycle=
  elastic-ep-reuse-cuda-graph elastic-ep-scale-timeout= enable-adaptive-dispatch-to-encoder
  enable-aiter-allreduce-fusion|enable-rocm-allreduce-fusion enable-amd-monokernel
  enable-attn-tp-input-scattered enable-broadcast-mm-inputs-process enable-cp-decode-attn-tp
  enable-cudagraph-gc enable-decoder-swa-bounded-replay! enable-deepep-moe
  enable-deepseek-v4-fp4-indexer enable-dense-mlp-attn-tp enable-deterministic-inference
  enable-double-sparsity enable-dp-attention enable-dp-attention-local-control-broadcast
  enable-dp-lm-head enable-dsa-cache-layer-split enable-dsa-fp4-indexer enable-dsa-fused-indexer!
  enable-dynamic-batch-tokenizer enable-dynamic-chunking enable-elastic-expert-backup
  enable-encoder-swa-bounded-replay enable-ep-moe enable-eplb enable-flashindexer
  enable-flashinfer-allreduce-fusion enable-flashmla-prefill-token-packing! enable-flexkv
  enable-fp32-lm-head enable-fp4-indexer enable-fused-moe-sum-all-reduce enable-fused-qk-norm-rope!
  enable-hi-engram enable-hierarchical-cache|enable-hicache enable-hisparse
  enable-http-worker-reuseport enable-int8-mamba-checkpoint enable-kv-cache-sharding
  enable-layernorm-sp enable-layerwise-nvtx-marker enable-lean-attention! enable-linear-replayssm
  enable-linear-replayssm-spec enable-linker-mla-dedup enable-lmcache enable-lora
  enable-lora-overlap-loading! enable-mamba-cache-stochastic-rounding
  enable-megamoe-for-layernorm-sp! enable-mis enable-mixed-chunk enable-mm-global-cache
  enable-mscclpp enable-multi-layer-eagle enable-multimodal! enable-nan-detection enable-nccl-nvls
  enable-nsa-prefill-context-parallel enable-nvidia-megakernel enable-page-major-kv-layout
  enable-paged-experts enable-pd-role-switch enable-pdmux enable-piecewise-cuda-graph
  enable-precise-embedding-interpolation enable-prefill-cp enable-prefill-delayer
  enable-prefill-weight-versions enable-prefix-mm-cache enable-priority-scheduling
  enable-quant-communications enable-return-aux-hidden-states enable-return-hidden-states
  enable-return-indexer-topk enable-return-routed-experts enable-scattered-sconv
  enable-session-radix-cache enable-shared-experts-attn-tp enable-single-batch-overlap
  enable-streaming-session enable-symm-mem enable-tf32-matmul! enable-token-space-processor
  enable-tokenizer-batch-encode enable-torch-compile enable-torch-compile-debug-mode
  enable-torch-symm-mem enable-tp-lm-head-all-to-all! enable-two-batch-overlap
  enable-uniboost-gamma-ada enable-unified-cache-external-linker enable-unified-memory
  enable-w4a4-mxfp4-megamoe enable-waterfill enable-watermark encoder-bootstrap-port= encoder-only
  encoder-register-urls=... encoder-transfer-backend= encoder-urls=...
  enforce-disable-flashinfer-allreduce-fusion enforce-shared-experts-fusion engram-config=
  ep-dispatch-algorithm= ep-num-redundant-experts=0 ep-size|expert-parallel-size|ep= eplb-algorithm=
  eplb-min-rebalancing-utilization-threshold= eplb-rebalance-layers-per-chunk=
  eplb-rebalance-num-iterations= expert-distribution-recorder-buffer-size=
  expert-distribution-recorder-mode= experts-shared-outer-loras! flashinfer-a2a-dispatch-type=
  flashinfer-allreduce-fusion-backend= flashinfer-autotune-skip-ops=...
  flashinfer-mla-disable-ragged flashinfer-mxfp4-moe-precision= flexkv-config-file= forward-hooks=
  fp4-gemm-backend=auto fp8-gemm-backend=auto fuseep-mode= gc-threshold=... grpc-mode
  hi-engram-config= hicache-host-memory-fraction= hicache-host-memory-mode= hicache-io-backend=
  hicache-mem-layout= hicache-ratio= hicache-size= hicache-storage-backend-extra-config=
  hicache-storage-backend= hicache-storage-head-partition= hicache-storage-key-scheme=
  hicache-storage-layer-partition= hicache-storage-prefetch-policy=
  hicache-storage-prefetch-retry-max-attempts= hicache-storage-prefetch-retry-poll-interval=
  hicache-write-policy= hisparse-config|hierarchical-sparse-attention-extra-config=
  hybrid-cache-checkpoints-level= hybrid-kvcache-ratio= indexer-kv-cache-dtype=
  init-expert-location= inkling2-loop-num-passes= inkling2-loop-share-cache
  inkling2-tool-call-author-name-mode= int8-mamba-ckpt-size= is-embedding json-model-override-args=
  kda-dwdp-size= keep-mm-feature-on-device kt-cpuinfer= kt-max-deferred-experts-per-token=
  kt-method= kt-num-gpu-experts= kt-threadpool-count= kt-weight-path= kv-cache-dtype=
  kv-canary-real-data= kv-canary-sweep-interval= kv-canary= language-model-only language-only
  layernorm-sp-min-tokens= limit-mm-data-per-request= linear-attn-backend=
  linear-attn-decode-backend= linear-attn-prefill-backend= linear-attn-verify-backend=
  linear-replayssm-cache-len= lm-head-vp-size= lmcache-config-file=
  load-balance-method=auto,round_robin,follow_bootstrap_room lora-backend=
  lora-drain-wait-threshold= lora-eviction-policy= lora-paths=... lora-strict-loading
  lora-target-modules=... lora-use-virtual-experts mamba-backend= mamba-cache-philox-rounds=
  mamba-full-memory-ratio= mamba-max-states-per-path=
  mamba-radix-cache-strategy|mamba-scheduler-strategy=auto,extra_buffer mamba-ssm-dtype=
  mamba-track-interval= max-ep-size= max-host-loras|max-loaded-loras=
  max-lora-chunk-size= max-lora-rank= max-device-loras|max-loras-per-batch= max-mamba-cache-size=
  max-prefill-tokens=16384 max-queued-requests= max-running-requests-cap= max-running-requests=
  max-total-tokens= mem-fraction-static= min-free-slots-delay= mlx-enable-sampling
  mm-attention-backend= mm-enable-dp-encoder! mm-feature-transport= mm-global-cache-backend=
  mm-io-worker-num= mm-preprocess-cache-size-mb= mm-process-config= mm-processor-worker-num=
  model-impl=auto,sglang model-path|model= modelopt-quant= moe-a2a-backend=none
  moe-ascend-ops-config= moe-dense-tp-size= moe-dp-size|moe-data-parallel-size=1
  moe-runner-backend=auto monokernel-backend= msprobe-dump-config= multi-item-scoring-delimiter=
  nsa-decode-backend= nsa-prefill-backend= nsa-prefill-cp-mode= num-reserved-decode-tokens=
  numa-node=... offload-group-size= offload-mode= offload-num-in-group= offload-prefetch-step=
  optimistic-prefill-attempts= page-size= paged-experts-enable-disk paged-experts-host-memory-gb=
  paged-experts-num-resident= pdmux-config-path= piecewise-cuda-graph-compiler=
  piecewise-cuda-graph-max-tokens= piecewise-cuda-graph-tokens=... ple-offload-backend=
  ple-offload-dir= ple-offload-embedding! pp-async-batch-depth= pp-max-micro-batch-size=
  pp-size|pipeline-parallel-size|pp= prefill-attention-backend= prefill-decode-interval-min-bs=
  prefill-decode-interval= prefill-delayer-fill-ratio= prefill-delayer-kv-high-watermark=
  prefill-delayer-max-delay-ms= prefill-delayer-max-delay-passes= prefill-delayer-mode=
  prefill-delayer-queue-min-ratio= prefill-delayer-stall-ticks=
  prefill-delayer-token-usage-low-watermark= prefill-delayer-ttft-ticks=
  prefill-kv-cache-dequant-dtype= prefill-max-requests= prefill-only-disable-kv-cache
  priority-scheduling-preemption-threshold=10 qsa-indexer-dtype= quantization-param-path=
  quantization= quantize-and-serve radix-cache-backend= radix-eviction-policy-config=
  radix-eviction-policy=lru retraction-policy= return-aux-hidden-state-layer-ids=...
  return-hidden-states-mode= rl-on-policy-target= rl-quant-profile= sampling-backend=
  sampling-mask-max-tokens= schedule-conservativeness=1,1.0 schedule-low-priority-values-first
  schedule-policy=fcfs scheduler-recv-interval= shared-experts-dwdp-size= shared-experts-tp-size=
  shortest-prefill-aging-factor= skip-tokenizer-init sm-group-num= speculative-accept-threshold-acc=
  speculative-accept-threshold-single= speculative-adaptive speculative-adaptive-config=
  speculative-algorithm=eagle,nextn speculative-attention-mode= speculative-dflash-block-size=
  speculative-dfly-block-size= speculative-domino-candidate-pool-size=
  speculative-draft-attention-backend= speculative-draft-kv-cache-dtype=
  speculative-draft-model-path|speculative-draft-model= speculative-draft-model-quantization=
  speculative-draft-sink-size= speculative-draft-window-size= speculative-dsa-topk-backend=
  speculative-dspark-align-verify-tokens-to-graph-tier speculative-dspark-block-size=
  speculative-dspark-confidence-sts-path= speculative-dspark-lm-head-dtype=
  speculative-dspark-sps-table-path= speculative-eagle-topk=1 speculative-enable-w4a4-mxfp4-megamoe!
  speculative-moe-a2a-backend= speculative-moe-runner-backend= speculative-ngram-branch-length=
  speculative-ngram-capacity= speculative-ngram-external-corpus-max-tokens=
  speculative-ngram-external-corpus-path= speculative-ngram-external-sam-budget=
  speculative-ngram-match-type= speculative-ngram-max-bfs-breadth=
  speculative-ngram-max-match-window-size= speculative-ngram-max-trie-depth=
  speculative-ngram-min-bfs-breadth= speculative-ngram-min-match-window-size=
  speculative-num-draft-tokens= speculative-num-steps= speculative-token-map=
  speculative-use-block-verification speculative-use-rejection-sampling stream-interval=
  strip-thinking-cache swa-full-tokens-ratio= swa-prefix-tails= tbo-token-distribution-threshold=
  tokenizer-backend= tokenizer-worker-num=1 torch-compile-max-bs= torchao-config=
  tp-size|tensor-parallel-size= training-free-loop= triton-attention-num-kv-splits=
  triton-attention-reduce-in-fp32 triton-attention-split-tile-size= uniboost-gamma=
  unified-cache-external-linker-backend= unified-cache-external-linker-config= uno-lora-path=
  uocr-doc-page-window= uocr-doc-split uocr-max-page-tokens= watermark-algorithm= watermark-config=
