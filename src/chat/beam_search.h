#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/worker_pool.h"
#include "chat/cancellation.h"
#include "engine/engine.h"

namespace foveal {

/// Finds likely continuations of one prompt. Each step asks the engine for the next token's
/// logprobs after every beam, as a request of its own, which the prefix cache makes cheap. At the
/// end, each choice's sink gets one of the best outputs, as if the engine had sampled it.
class BeamSearch : public std::enable_shared_from_this<BeamSearch> {
 public:
  /// `choices` differ only in their sinks, and their number is the width. The search runs on
  /// `thread`, which has one worker. It and `engine` must outlive the search.
  BeamSearch(Engine& engine, WorkerPool& thread, std::vector<Engine::Submission> choices,
             float length_penalty, std::shared_ptr<const Cancellation> cancellation);

  /// The first step, for the caller to submit. The search submits the others.
  Engine::Submission first_step() { return step_for(0); }

 private:
  /// A generated token. Beams share the nodes of their common start.
  struct Node {
    int parent = -1;
    Logprobs token;
  };

  struct Beam {
    int last = -1;  // In `nodes_`.
    int length = 0;
    double logprob = 0;
    FinishReason finish = FinishReason::kLength;
    Logprobs next;  // The answer to its step.
  };

  double score(double logprob, int length) const;
  std::vector<const Logprobs*> path_of(const Beam& beam) const;
  std::optional<FinishReason> ending_at(TokenId token) const;
  Engine::Submission step_for(size_t beam);
  void receive(size_t beam, RequestUpdate update);
  void extend_beams();
  void keep_best_ended();
  bool is_settled() const;
  void submit_step();
  void send_outputs();
  void end_all(const RequestUpdate& last);

  Engine* engine_;
  WorkerPool* thread_;
  std::vector<Engine::Submission> choices_;
  float length_penalty_;
  std::shared_ptr<const Cancellation> cancellation_;

  std::vector<Node> nodes_;
  std::vector<Beam> running_ = {Beam()};
  std::vector<Beam> ended_;  // Best first.
  size_t unanswered_ = 1;
  std::optional<RequestUpdate> failure_;
  RequestUpdate first_;  // What the prompt's own step reported.
};

}  // namespace foveal
