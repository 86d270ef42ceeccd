#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "control.pb.h"

/// How a rank and the coordinator prove to each other that they have the job's token, without
/// sending it:
///
/// 1. The coordinator sends a challenge.
/// 2. The rank sends a hello, with a challenge of its own and its proof.
/// 3. If that proof is right, the coordinator sends its own.
///
/// A proof covers both challenges, so it is of no use on another connection, and it names its
/// prover, so it cannot be sent back.
namespace plait::kvstore {

enum class Prover : std::uint8_t { kRank, kCoordinator };

/// Call it before the functions below. It throws if libsodium cannot start.
void prepare_handshakes();

/// Random bytes from the system.
std::string new_challenge();

/// An HMAC-SHA-256, keyed by the token, of the coordinator's challenge and of every field of
/// `hello` except its proof.
std::string make_proof(Prover prover, const std::string& token, std::string_view challenge,
                       const wire::Hello& hello);

/// Compares in constant time.
bool proofs_match(std::string_view received, std::string_view expected);

}  // namespace plait::kvstore
