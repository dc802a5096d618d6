# ActiveMQ Classic and Artemis, each with its own JMS client.
java_classpath "$here/jms"
export INTEROP_CLASSPATH=$classpath
