/* The C API, for C99 and for other languages. It needs the compiled library: link
 * sideband::compiled, or use pkg-config's sideband-compiled.
 *
 *     char error[256];
 *     if (sideband_start("SIDEBAND_DIR=profiles", error, sizeof error) != 0)
 *       fprintf(stderr, "no profiling: %s\n", error);
 *
 * Any thread may call these functions, but no signal handler. They throw nothing and leave errno
 * alone. Those that can fail return 0 or an errno value, and then write a message to `error`. It is
 * cut to `error_size` bytes with its NUL, and `error` may be NULL. */

#pragma once

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* The release of the library, such as "0.3.0". */
const char* sideband_version(void);

/* Starts the process's agent, and returns once all threads are being sampled. The agent runs until
 * sideband_stop or exit, and both deliver its last batch.
 *
 * The settings are the SIDEBAND_* variables of the environment. Lines of NAME=value in `settings`
 * replace those of the same name. It may be NULL, and has at most 128 KiB.
 *
 * It returns EDESTADDRREQ if none of SIDEBAND_DIR, SIDEBAND_URL and SIDEBAND_LISTEN is set,
 * EINVAL for a wrong setting, and EALREADY if the process has an agent, however that was started.
 */
int sideband_start(const char* settings, char* error, size_t error_size);

/* Delivers the last batch and stops the agent, within a second. A sideband_flush that another
 * thread is waiting in returns too. Without an agent it does nothing. */
void sideband_stop(void);

/* Ends the current batch, and waits up to ten seconds for it to be in its file and uploaded. It
 * returns ESRCH unless sideband_start has started the agent. */
int sideband_flush(char* error, size_t error_size);

/* Changes settings of the running agent, for `seconds` of at most 86400, or for good if that is 0.
 * `settings` has lines for SIDEBAND_HZ, SIDEBAND_OFF_CPU, SIDEBAND_HEAP or SIDEBAND_LOCKS. It
 * returns ESRCH unless sideband_start has started the agent, EINVAL for any other line, and ENOTSUP
 * if the agent could not apply the change. */
int sideband_change(const char* settings, uint32_t seconds, char* error, size_t error_size);

/* How far the profile can be trusted, summed over the finished batches. Later releases only append
 * fields. */
typedef struct sideband_health {
  uint64_t samples;        /* Of this process. */
  uint64_t host_samples;   /* Of other processes, inside BPF programs. */
  uint64_t samples_lost;   /* For all reasons together, as are the next two. */
  uint64_t stacks_cut;     /* Stacks that do not reach their root. */
  uint64_t gaps;           /* What else the profile may be missing, such as threads. */
  uint64_t sampled_cpu_ns; /* What the samples stand for. */
  uint64_t process_cpu_ns; /* What the kernel charged the process. */
  uint64_t agent_cpu_ns;   /* The part of that which the agent's threads used. */
  uint64_t batches_uploaded;
  uint64_t upload_failed_tries;
  uint64_t batches_not_uploaded; /* They never will be. */
} sideband_health;

/* Pass sizeof *health as `size`. It returns ESRCH, and zeros, unless sideband_start has started the
 * agent. */
int sideband_get_health(sideband_health* health, size_t size);

/* The rest of health, as lines of NAME=value: the sampler, each count by reason, and notes on what
 * the agent could not do. Like snprintf, it returns the length of the whole text. */
size_t sideband_describe_health(char* text, size_t size);

/* Labels work with any agent in the process, also a preloaded one, and do nothing before one has
 * started. They never wait for it. */

typedef uint64_t sideband_label;

/* Labels the calling thread's samples until sideband_label_pop, in place of an earlier label with
 * the same key. Both texts are copied. */
sideband_label sideband_label_push(const char* key, const char* value);

/* The same for texts that need not end in NUL. */
sideband_label sideband_label_push_n(const char* key, size_t key_size, const char* value,
                                     size_t value_size);

/* Call it once for each label, in any order, on the thread that has the label. */
void sideband_label_pop(sideband_label label);

typedef struct sideband_span {
  sideband_label trace_id;
  sideband_label span_id;
} sideband_span;

/* Links the calling thread's samples to a span of a trace, until sideband_span_end. The ids are the
 * 16 and 8 bytes of W3C Trace Context and OpenTelemetry. Either may be NULL. */
sideband_span sideband_span_begin(const uint8_t* trace_id, const uint8_t* span_id);
void sideband_span_end(sideband_span span);

/* For work that moves between threads. sideband_labels_save copies the calling thread's labels if
 * they fit in `size` bytes, and returns their size, which is at most 4096. sideband_labels_restore
 * replaces the calling thread's labels with such a copy, or with none if `size` is 0. */
size_t sideband_labels_save(void* buffer, size_t size);
void sideband_labels_restore(const void* buffer, size_t size);

/* For SIDEBAND_HEAP with an allocator that is linked statically, or an arena. Call the first after
 * a block has been allocated, and the second before it is freed. Like labels, they work with any
 * agent in the process. */
void sideband_note_allocation(const void* block, size_t size);
void sideband_note_free(const void* block);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */
