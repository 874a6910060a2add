# The flags of `vllm serve` 0.36 and 0.19, and older ones that recipes still pass.
# frameworks/arguments.py describes the notation.
silent: >
  aggregate-engine-logging all2all-timeout-seconds= allow-credentials allow-deprecated-quantization
  allowed-headers= allowed-local-media-path= allowed-media-domains=... allowed-methods=
  allowed-origins= anthropic-disabled-thinking-effort= api-key=... chat-template-content-format=
  chat-template= checkpoint-prepare-on-startup code-revision= cohere-format=
  cohere-is-reasoning-model compilation-config.cache-dir= config-format= config=
  cpu-distributed-timeout-seconds= cudagraph-metrics custom-histogram-buckets=
  data-parallel-address|dpa= data-parallel-backend|dpb=
  data-parallel-coordinator-startup-timeout-seconds= data-parallel-external-lb|dpe
  data-parallel-hybrid-lb|dph data-parallel-multi-port-external-lb|dpm data-parallel-rank|dpn=
  data-parallel-rpc-port|dpp= data-parallel-size-local|dpl= data-parallel-start-rank|dpr=
  data-parallel-supervisor-port= default-chat-template-kwargs= device-ids= device=
  disable-access-log-for-endpoints= disable-fastapi-docs disable-log-requests disable-log-stats
  disable-uvicorn-access-log distributed-executor-backend= distributed-timeout-seconds=
  download-dir= dp-supervisor-probe-failure-threshold= dp-supervisor-probe-interval-s=
  dp-supervisor-probe-timeout-s= ec-events-config= enable-auto-tool-choice enable-ep-weight-filter
  enable-force-include-usage enable-log-deltas enable-log-outputs enable-log-requests
  enable-logging-iteration-details enable-mfu-metrics enable-offline-docs enable-per-request-metrics
  enable-prompt-embeds enable-prompt-token-ids enable-prompt-tokens-details enable-reasoning
  enable-request-id-headers enable-scale-out enable-server-load-tracking enable-sleep-mode
  enable-ssl-refresh enable-tokenizer-info-endpoint endpoint-plugin-stop-timeout=
  exclude-tools-when-tool-choice-none fail-on-environ-validation fingerprint-mode=
  fingerprint-value= generation-config= grpc-port= guided-decoding-backend= h11-max-header-count=
  h11-max-incomplete-event-size= headless headless-client-handshake-address= hf-token= host=
  ignore-patterns=... interleave-mm-strings jit-monitor-mode= jit-monitor-verbose kv-cache-metrics
  kv-cache-metrics-sample= kv-events-config= kv-transfer-config.engine-id=
  kv-transfer-config.kv-connector-extra-config= kv-transfer-config.kv-ip=
  kv-transfer-config.kv-load-failure-policy= kv-transfer-config.kv-port= load-format=
  log-error-stack log-level= logging-config= logprobs-mode= master-addr= master-port= max-log-len=
  max-logprobs= max-parallel-loading-workers= max-seq-len-to-capture= max-tokenize-tokens=
  media-io-kwargs= middleware= mm-hasher-algorithm= mm-processor-cache-gb= mm-processor-cache-type=
  mm-shm-cache-buffer-name= mm-shm-cache-max-object-size-mb= model-loader-extra-config= nnodes|n=
  node-rank|r= otlp-traces-endpoint= override-generation-config= per-request-spec-decode-metrics=
  port= prefix-caching-hash-algo= profiler-config= pt-load-map-location= reasoning-config=
  reasoning-effort-map= reasoning-parser-plugin= reasoning-parser= release-weight-page-cache
  response-role= return-tokens-as-token-ids revision= root-path= safetensors-load-strategy=
  safetensors-prefetch-block-size= safetensors-prefetch-num-threads= seed= served-model-name=...
  show-hidden-metrics-for-version= shuffle-safetensors-files shutdown-timeout= sleep-mode-backend=
  sleep-mode-offload-cudagraph sleep-preserve-parameter-names=... sse-keep-alive-interval=
  ssl-ca-certs= ssl-cert-reqs= ssl-certfile= ssl-ciphers= ssl-keyfile= structured-outputs-config=
  swap-space= task= tokenizer-mode= tokenizer-revision= tokenizer= tool-call-parser=
  tool-parser-plugin= tool-server= tool-strict-level= trust-remote-code trust-request-chat-template
  trust-request-mm-kwargs uds= use-tqdm-on-load use-v2-block-manager uvicorn-log-level=
  watchdog-config= weight-transfer-config= worker-extension-cls= worker-use-ray
significant: >
  num-redundant-experts=0
  additional-config= all2all-backend=auto api-server-count|asc=1 async-scheduling!
  async-scheduling-depth= attention-backend=auto attention-config|ac= aux-output-config= block-size=
  cache-aware-admission-threshold= cache-aware-admission-window= calculate-kv-scales
  collect-detailed-traces=... compilation-config.cudagraph-capture-sizes=...
  compilation-config.cudagraph-mode=full_and_piecewise
  compilation-config.max-cudagraph-capture-size= compilation-config.mode|compilation-config.level=3
  compilation-config|cc= convert=auto,none cp-kv-cache-interleave-size= cpu-offload-gb=0
  cpu-offload-params=... cudagraph-capture-sizes|cuda-graph-sizes=... data-parallel-size|dp=
  dbo-decode-token-threshold= dbo-prefill-token-threshold= dbo-schedule= dcp-comm-backend=
  dcp-kv-cache-interleave-size= dcp-q-replicate! decode-context-parallel-size|dcp=1
  default-mm-loras= diffusion-config|dc= disable-cascade-attn disable-chunked-mm-input
  disable-custom-all-reduce disable-frontend-multiprocessing disable-hybrid-kv-cache-manager!
  disable-nccl-for-dp-synchronization! disable-sliding-window dp-sync-interval=
  dtype=auto,bfloat16,float16,half ec-manager-config= ec-transfer-config= elastic-ep-max-dp-size=
  enable-batch-sharded-sampling! enable-chunked-prefill! enable-cumem-allocator enable-dbo
  enable-elastic-ep enable-eplb enable-expert-parallel|ep enable-extensible-kv-cache!
  enable-fault-tolerance enable-flash-late-interaction! enable-flashinfer-autotune! enable-hc-sp
  enable-layerwise-nvtx-tracing enable-lora enable-lora-embedding-modules
  enable-mamba-cache-stochastic-rounding enable-mamba-shared-prefix-checkpoint
  enable-mixed-moe-lora-format enable-mm-embeds enable-moe-shared-loras enable-nccl-comm-suspend
  enable-prefill-hold enable-prefix-caching! enable-return-routed-experts enable-shm-tensor-arena
  enable-tower-connector-lora enable-trace-replay encoder-cache-size= enforce-eager engram-config=
  eplb-config= expert-placement-strategy=linear fault-tolerance-config= fully-sharded-loras
  gdn-prefill-backend= gpu-memory-utilization|device-memory-utilization= grpc hf-config-path=
  hf-overrides= io-processor-plugin= ir-op-priority= kda-decode-backend= kda-prefill-backend=
  kernel-config= kv-cache-dtype-skip-layers=... kv-cache-dtype= kv-cache-memory-bytes=
  kv-offloading-backend=native kv-offloading-size= kv-sharing-fast-prefill
  kv-transfer-config.kv-connector=nixlconnector kv-transfer-config= language-model-only
  limit-mm-per-prompt= linear-backend=auto logits-processors=...
  long-prefill-token-threshold-adaptive long-prefill-token-threshold=0 lora-dtype= lora-modules=...
  lora-split-k-reduction= lora-target-modules=... mamba-backend= mamba-block-size=
  mamba-cache-dtype=auto mamba-cache-mode= mamba-cache-philox-rounds= mamba-prefill-backend=
  mamba-ssm-cache-dtype=auto mamba-ssu-algorithm= masked-token-ids=... max-async-kv-loads-per-step=
  max-cpu-loras= max-cudagraph-capture-size= max-expert-lora-rank= max-long-partial-prefills=1
  max-lora-cls-labels= max-lora-rank= max-loras= max-model-len= max-num-active-seqs=
  max-num-batched-tokens= max-num-inflight-kv-loads= max-num-partial-prefills=1 max-num-queued-reqs=
  max-num-queued-tokens= max-num-scheduled-tokens= max-num-seqs= mm-device-do-normalize!
  mm-encoder-attn-backend= mm-encoder-attn-dtype= mm-encoder-fp8-scale-path=
  mm-encoder-fp8-scale-save-every-wrap mm-encoder-fp8-scale-save-margin=
  mm-encoder-fp8-scale-save-path= mm-encoder-only mm-encoder-tp-mode= mm-ipc-gpu-memory-gb=
  mm-processor-device= mm-processor-kwargs= mm-tensor-ipc= mm-tensor-refs-config=
  model-class-overrides= model-impl=auto,vllm model-share-config= model= moe-backend=auto monokernel
  num-gpu-blocks-override= num-scheduler-steps=1 numa-bind! numa-bind-cpus=... numa-bind-nodes=...
  offload-backend= offload-group-size= offload-num-in-group= offload-params=...
  offload-prefetch-step= optimization-level=2,3 override-attention-dtype= performance-mode=balanced
  pipeline-parallel-size|pp= pooler-config= pp-microbatch-min-tokens= preemption-mode=recompute
  prefill-context-parallel-size|pcp=1 prefill-hold-max-wait= prefill-hold-ttft-weight=
  prefill-schedule-interval=1 prefix-cache-retention-interval= prefix-match-unit=
  quantization-config= quantization|q= ray-workers-use-nsight renderer-num-workers=
  replayssm-buffer-len= return-sampling-mask rope-scaling= runner=auto,generate scheduler-cls=
  scheduler-reserve-full-isl! scheduling-policy=fcfs skip-mm-profiling skip-tokenizer-init
  sparse-indexer-topk-backend= specialize-active-lora
  speculative-config.method|spec-method=mtp,deepseek_mtp,qwen3_next_mtp,qwen3_5_mtp,glm4_moe_mtp
  speculative-config.model|spec-model|speculative-model=
  speculative-config.num-speculative-tokens|spec-tokens|num-speculative-tokens=
  speculative-config|sc= stream-interval= swa-bounded-replay! tensor-parallel-size|tp= tokens-only
  ubatch-size= use-fp64-gumbel use-replayssm video-pruning-method= video-pruning-rate=
  watermark-config= watermark=0 worker-cls=
