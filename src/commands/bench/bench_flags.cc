#include "commands/bench/bench_flags.h"

namespace foveal::load {
namespace {

using cli::Flag;
using enum Flag::Kind;
using enum Flag::Treatment;

constexpr std::string_view kLeaveOut = "run without it";

constexpr Flag kServerFlags[] = {
    {"--backend", kValue, kHonour, "openai", "openai or vllm for completions; openai-chat."},
    {"--base-url", kValue, kHonour, "", "The server's URL, instead of --host and --port."},
    {"--host", kValue, kHonour, "127.0.0.1", "The server's name or address."},
    {"--port", kInteger, kHonour, "8000", "Its port."},
    {"--endpoint", kValue, kHonour, "",
     "The route; by default /v1/completions or /v1/chat/completions, as --backend says."},
    {"--header", kList, kHonour, "", "NAME=VALUE headers for every request."},
    {"--model", kValue, kHonour, "", "A folder or hub id; by default the server's first model."},
    {"--served-model-name", kValue, kHonour, "", "The name in requests, if it is not --model."},
    {"--tokenizer", kValue, kHonour, "", "A folder or hub id, if it is not --model."},
    {"--skip-tokenizer-init", kSwitch, kHonour, "false",
     "For custom data sets: send prompts as they are, and trust the server's counts."},
    {"--ready-check-timeout-sec", kInteger, kHonour, "0",
     "Wait this long for a first request to succeed before starting."},
    {"--request-id-prefix", kValue, kHonour, "", "Starts each X-Request-Id; by default random."},
    {"--trust-remote-code", kSwitch, kAccept},
    {"--tokenizer-mode", kValue, kRefuse, "auto or hf"},
    {"--insecure", kSwitch, kRefuse, "false", "name the server's certificate in SSL_CERT_FILE"},
    {"--profile", kSwitch, kRefuse, "false", kLeaveOut},
};

constexpr Flag kLoadFlags[] = {
    {"--num-prompts", kInteger, kHonour, "1000", "Requests to time; 0 is all of a custom file."},
    {"--request-rate", kNumber, kHonour, "inf", "Requests a second; inf sends all at once."},
    {"--burstiness", kNumber, kHonour, "1",
     "The gamma shape of the gaps between requests: 1 is Poisson, less is burstier, inf is even."},
    {"--max-concurrency", kInteger, kHonour, "", "The most requests open at once."},
    {"--num-warmups", kInteger, kHonour, "0", "Untimed copies of the first request, sent first."},
    {"--seed", kInteger, kHonour, "0", "For prompts, images and arrivals."},
    {"--ramp-up-strategy", kValue, kRefuse, "", "run once for each --request-rate"},
    {"--ramp-up-start-rps", kInteger, kRefuse, "", "run once for each --request-rate"},
    {"--ramp-up-end-rps", kInteger, kRefuse, "", "run once for each --request-rate"},
    {"--probe-request-rate", kNumber, kRefuse, "0 or 0.0"},
    {"--self-timed", kSwitch, kRefuse, "false", kLeaveOut},
};

constexpr Flag kRequestFlags[] = {
    {"--ignore-eos", kSwitch, kHonour, "false",
     "Generate the full length. Always on for random and random-mm."},
    {"--temperature", kNumber, kHonour, "", "Sent only if given, as are the next seven."},
    {"--top-p", kNumber, kHonour, "", "The request's top_p."},
    {"--top-k", kInteger, kHonour, "", "The request's top_k."},
    {"--min-p", kNumber, kHonour, "", "The request's min_p."},
    {"--frequency-penalty", kNumber, kHonour, "", "The request's frequency_penalty."},
    {"--presence-penalty", kNumber, kHonour, "", "The request's presence_penalty."},
    {"--repetition-penalty", kNumber, kHonour, "", "The request's repetition_penalty."},
    {"--logprobs", kInteger, kHonour, "", "Log probabilities to ask for with each token."},
    {"--extra-body", kJson, kHonour, "", "Fields laid over every request."},
    {"--use-beam-search", kSwitch, kRefuse, "false", kLeaveOut},
    {"--lora-modules", kList, kRefuse, "", "name one adapter in --served-model-name"},
    {"--lora-assignment", kValue, kRefuse, "random"},
};

constexpr Flag kDataFlags[] = {
    {"--dataset-name", kValue, kHonour, "random",
     "random, random-mm or prefix_repetition; or a file's kind: sharegpt, custom, custom_image."},
    {"--dataset-path", kValue, kHonour, "", "The local file."},
    {"--input-len", kInteger, kHonour, "", "Replaces --random-input-len."},
    {"--output-len", kInteger, kHonour, "", "Replaces the output length of any data set."},
    {"--random-input-len", kInteger, kHonour, "1024", "Tokens in a prompt, after its prefix."},
    {"--random-output-len", kInteger, kHonour, "128", "Tokens in a reply."},
    {"--random-range-ratio", kValue, kHonour, "0",
     R"(Lengths vary by up to this share, below 1; or {"input": A, "output": B}.)"},
    {"--random-prefix-len", kInteger, kHonour, "0", "Tokens that all prompts start with."},
    {"--prefix-repetition-prefix-len", kInteger, kHonour, "256", "Tokens that a group shares."},
    {"--prefix-repetition-suffix-len", kInteger, kHonour, "256", "Tokens of a prompt's own."},
    {"--prefix-repetition-num-prefixes", kInteger, kHonour, "10", "The number of groups."},
    {"--prefix-repetition-output-len", kInteger, kHonour, "128", "Tokens in a reply."},
    {"--sharegpt-output-len", kInteger, kHonour, "", "By default that of the recorded reply."},
    {"--custom-output-len", kInteger, kHonour, "256", "-1 takes each line's output_tokens."},
    {"--custom-ensure-client-side-data", kSwitch, kHonour, "false",
     "Send the images of a file inside the requests, instead of their URLs."},
    {"--skip-chat-template", kSwitch, kHonour, "false",
     "Send a custom prompt to completions as it is."},
    {"--chat-template-kwargs", kJson, kHonour, "", "For the template of such a prompt."},
    {"--disable-shuffle", kSwitch, kHonour, "false", "Keep the data set's order."},
    {"--no-oversample", kSwitch, kHonour, "false", "Repeat no prompt, even if there are too few."},
    {"--no-stream", kSwitch, kAccept},
    {"--random-batch-size", kInteger, kRefuse, "1"},
    {"--no-reranker", kSwitch, kRefuse, "false", kLeaveOut},
    {"--hf-*", kValue, kRefuse, "", "save the prompts as JSONL for --dataset-name custom"},
    {"--spec-bench-*", kValue, kRefuse, "", kLeaveOut},
    {"--speed-bench-*", kValue, kRefuse, "", kLeaveOut},
    {"--timed-trace-*", kValue, kRefuse, "", kLeaveOut},
    {"--blazedit-*", kValue, kRefuse, "", kLeaveOut},
    {"--asr-*", kValue, kRefuse, "", kLeaveOut},
    {"--bfcl-categories", kValue, kRefuse, "", kLeaveOut},
};

constexpr Flag kMediaFlags[] = {
    {"--random-mm-base-items-per-request", kInteger, kHonour, "1", "Images and videos in each."},
    {"--random-mm-num-mm-items-range-ratio", kNumber, kHonour, "0",
     "Their number varies by up to this share."},
    {"--random-mm-limit-mm-per-prompt", kJson, kHonour, R"({"image": 255, "video": 1})",
     "The most of each kind in a request."},
    {"--random-mm-bucket-config", kValue, kHonour, "{(256, 256, 1): 0.5, (720, 1280, 1): 0.5}",
     "(HEIGHT, WIDTH, FRAMES) with the weight of each; one frame is an image."},
    {"--enable-multimodal-chat", kSwitch, kAccept},
    {"--random-mm-video-encode-fps", kNumber, kRefuse, "",
     "a video is a list of frames, whose rate is media_io_kwargs.video.fps in --extra-body"},
};

constexpr Flag kReportFlags[] = {
    {"--percentile-metrics", kValue, kHonour, "ttft,tpot,itl",
     "Also e2el, client_queue_time and e2el_including_client_queue."},
    {"--metric-percentiles", kValue, kHonour, "99", "Such as 50,90,99.9."},
    {"--goodput", kList, kHonour, "", "Limits for a good request: ttft:MS tpot:MS e2el:MS."},
    {"--save-result", kSwitch, kHonour, "false", "Write the figures as JSON."},
    {"--append-result", kSwitch, kHonour, "false", "Add them to the file as a line."},
    {"--save-detailed", kSwitch, kHonour, "false", "Include each request's times and text."},
    {"--result-dir", kValue, kHonour, "", "The file's folder."},
    {"--result-filename", kValue, kHonour, "", "By default from the label, load, model and time."},
    {"--label", kValue, kHonour, "", "Starts the file's name; by default --backend."},
    {"--metadata", kList, kHonour, "", "KEY=VALUE pairs to save with the figures."},
    {"--disable-tqdm", kSwitch, kHonour, "false", "Show no progress."},
    {"--plot-timeline", kSwitch, kRefuse, "false", "plot the file of --save-detailed"},
    {"--plot-dataset-stats", kSwitch, kRefuse, "false", "plot the file of --save-detailed"},
    {"--timeline-itl-thresholds", kValue, kRefuse, "25,50"},
};

constexpr Flag kBenchVariables[] = {
    {"OPENAI_API_KEY", kValue, kHonour, "", "Sent as the bearer token."},
};

}  // namespace

const cli::Command& bench_serve_command() {
  static const cli::Command command{
      .name = "bench serve",
      .usage =
          "Usage: foveal bench serve [flags]\n\n"
          "Loads an OpenAI-compatible server, and reports its throughput and latencies.\n",
      .groups = {{"Server", kServerFlags},
                 {"Load", kLoadFlags},
                 {"Requests", kRequestFlags},
                 {"Prompts", kDataFlags},
                 {"Random media", kMediaFlags},
                 {"Report", kReportFlags}},
      .variables = kBenchVariables,
  };
  return command;
}

}  // namespace foveal::load
