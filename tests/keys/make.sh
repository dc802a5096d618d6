#!/usr/bin/env bash
# Makes the key stores in this folder, with the keytool of OpenJDK 17. Their keys are random, and guard nothing.
# Flume's channel in ../inspect/fixtures/encrypted.tar.gz needs those of store.jceks, so make it again too.
set -euo pipefail
cd "$(dirname "$0")"
rm -f ./*.jceks ./*.p12
echo store-secret >store.password
echo own-secret >own.password

# The least work that Java allows for a password, which keeps the tests quick.
quick=(-J-Djdk.jceks.iterationCount=10000 -J-Dkeystore.pkcs12.{keyPbe,mac}IterationCount=100)
tool() { keytool "${quick[@]}" -noprompt -storepass:file store.password "$@"; }
jceks() { tool -keystore store.jceks -storetype jceks -keypass:file "$@"; }

jceks own.password -genseckey -alias key-0 -keyalg AES -keysize 128
jceks store.password -genseckey -alias Key-1 -keyalg AES -keysize 256
jceks store.password -genseckey -alias key-2 -keyalg AES -keysize 192

# The same keys in the other two forms.
copy() {
    tool -importkeystore -srckeystore store.jceks -srcstorepass:file store.password -srcalias "$1" \
        -srckeypass:file "$2" -keystore store.p12 -destkeypass:file store.password
}
copy key-0 own.password
copy key-1 store.password
copy key-2 store.password
jshell -s - >store.keys <<'JAVA'
var password = "store-secret".toCharArray();
var store = java.security.KeyStore.getInstance(new File("store.p12"), password);
for (var name : List.of("key-0", "key-1", "key-2"))
    System.out.println(name + " = " + HexFormat.of().formatHex(store.getKey(name, password).getEncoded()));
JAVA

# Entries of every other kind, beside a key that has the name of one above.
mixed() { tool -keystore mixed.jceks -storetype jceks -keypass:file store.password "$@"; }
mixed -genseckey -alias key-1 -keyalg AES -keysize 256
mixed -genseckey -alias des -keyalg DES
mixed -genkeypair -alias pair -keyalg EC -dname CN=test
mixed -exportcert -alias pair | mixed -importcert -alias certificate
echo a-stored-password-of-some-length | mixed -importpass -alias password
