// A FIDO key for OpenSSH's SecurityKeyProvider, whose handle is its Ed25519 secret.
// It signs once the file that SECURITY_KEY_TOUCH names exists.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// These are libcrypto's, declared here so that its headers need not be installed.
void *EVP_PKEY_new_raw_private_key(int type, void *engine, const uint8_t *secret, size_t size);
int EVP_PKEY_get_raw_public_key(void *key, uint8_t *public, size_t *size);
void *EVP_MD_CTX_new(void);
int EVP_DigestSignInit(void *context, void *, void *, void *, void *key);
int EVP_DigestSign(void *context, uint8_t *signature, size_t *length, const uint8_t *data, size_t size);
uint8_t *SHA256(const void *data, size_t size, uint8_t *digest);
enum { ED25519 = 1087 };

struct bytes { uint8_t *data; size_t size; };
struct enrolment { uint8_t flags; struct bytes public, handle, signature, certificate, authenticated; };
struct assertion { uint8_t flags; uint32_t counter; struct bytes r, s; };

uint32_t sk_api_version(void) { return 0x000a0000; }

int sk_load_resident_keys(void) { return -2; }

int sk_enroll(uint32_t algorithm, void *challenge, size_t size, const char *application, uint8_t flags,
              const char *pin, void *options, struct enrolment **result) {
  struct enrolment *made = *result = calloc(1, sizeof *made);
  *made = (struct enrolment){flags, {malloc(32), 32}, {malloc(32), 32}};
  if (getentropy(made->handle.data, 32)) return -1;
  void *key = EVP_PKEY_new_raw_private_key(ED25519, 0, made->handle.data, 32);
  return EVP_PKEY_get_raw_public_key(key, made->public.data, &made->public.size) - 1;
}

int sk_sign(uint32_t algorithm, const uint8_t *data, size_t size, const char *application, const uint8_t *handle,
            size_t handle_size, uint8_t flags, const char *pin, void *options, struct assertion **result) {
  for (int tries = 0; access(getenv("SECURITY_KEY_TOUCH"), F_OK); usleep(20000))
    if (++tries > 1500) return -1;
  uint8_t message[32 + 1 + 4 + 32] = {[32] = flags};
  SHA256(application, strlen(application), message);
  SHA256(data, size, message + 37);
  struct assertion *made = *result = calloc(1, sizeof *made);
  *made = (struct assertion){flags, 0, {malloc(64), 64}};
  void *context = EVP_MD_CTX_new();
  EVP_DigestSignInit(context, 0, 0, 0, EVP_PKEY_new_raw_private_key(ED25519, 0, handle, handle_size));
  return EVP_DigestSign(context, made->r.data, &made->r.size, message, sizeof message) - 1;
}
