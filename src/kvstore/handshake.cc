#include "kvstore/handshake.h"

#include <sodium.h>

#include "core/fail.h"

namespace plait::kvstore {
namespace {

constexpr std::size_t kChallengeBytes = 32;

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

void prepare_handshakes() {
  if (sodium_init() < 0) fail(ErrorKind::kRuntime, "libsodium could not be initialized");
}

std::string new_challenge() {
  std::string challenge(kChallengeBytes, '\0');
  randombytes_buf(challenge.data(), challenge.size());
  return challenge;
}

std::string make_proof(Prover prover, const std::string& token, std::string_view challenge,
                       const wire::Hello& hello) {
  // With the first challenge's length, no two handshakes have the same text.
  const std::string text =
      fmt::format("plait {} {} {} {} {} {} {}{}", prover == Prover::kRank ? "rank" : "coordinator",
                  hello.protocol(), hello.rank(), hello.size(), hello.restart(), challenge.size(),
                  challenge, hello.challenge());
  std::string proof(crypto_auth_hmacsha256_BYTES, '\0');
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, bytes_of(token), token.size());
  crypto_auth_hmacsha256_update(&state, bytes_of(text), text.size());
  crypto_auth_hmacsha256_final(&state, reinterpret_cast<unsigned char*>(proof.data()));
  return proof;
}

bool proofs_match(std::string_view received, std::string_view expected) {
  return received.size() == expected.size() &&
         sodium_memcmp(received.data(), expected.data(), expected.size()) == 0;
}

}  // namespace plait::kvstore
