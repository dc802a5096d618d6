# A Kafka broker in KRaft mode, and Kafka's own Java client.
java_classpath "$here/kafka"
export INTEROP_CLASSPATH=$classpath
