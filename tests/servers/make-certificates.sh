#!/usr/bin/env bash
# Writes a CA and certificates for the tests into the working folder, each with its key.
set -euo pipefail

key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
for ca in ca other-ca; do
  openssl req -x509 "${key[@]}" -keyout $ca.key -out $ca.pem -subj "/CN=$ca" -days 2
done

issue() { # NAME CA DAYS NAMES
  openssl req "${key[@]}" -keyout "$1.key" -subj "/CN=$1" |
    openssl x509 -req -CA "$2.pem" -CAkey "$2.key" -set_serial "$RANDOM" -days "$3" \
      -extfile <(echo "subjectAltName=$4") -out "$1.crt"
  cat "$1.crt" "$1.key" >"$1.pem"
}
issue good ca 1 DNS:localhost,IP:127.0.0.1
issue wrong-host ca 1 DNS:elsewhere.invalid,IP:127.0.0.2
issue expired ca -1 DNS:localhost,IP:127.0.0.1
issue untrusted other-ca 1 DNS:localhost,IP:127.0.0.1
issue client ca 1 DNS:client.invalid
