package peers;

import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.kafka.common.TopicPartition;

/** Flink: a keyed process function on a local mini-cluster, with heap state and checkpoints. */
public final class Flink {
  public static void main(String[] args) throws Exception {
    Job job = Job.of(args);
    job.startProducer();
    Configuration config = Configuration.fromMap(Map.of(
        "execution.checkpointing.interval", "5s",
        "execution.checkpointing.dir", job.state().toUri().toString(),
        "pipeline.object-reuse", "true",
        // A fall back to Kryo would be slow, so it is an error.
        "pipeline.generic-types", "false",
        "restart-strategy.type", "none",
        "jobmanager.bind-host", "127.0.0.1",
        "taskmanager.bind-host", "127.0.0.1",
        "rest.bind-address", "127.0.0.1"));
    int parallelism = Math.min(Job.CORES, job.ends().length);
    var flink = StreamExecutionEnvironment.createLocalEnvironment(parallelism, config);
    Map<TopicPartition, Long> ends = new HashMap<>();
    for (int n = 0; n < job.ends().length; n++) {
      ends.put(new TopicPartition(job.source(), n), job.ends()[n]);
    }
    KafkaSource<Read> source = KafkaSource.<Read>builder()
        .setBootstrapServers(job.bootstrap())
        .setTopics(job.source())
        .setGroupId(job.alerts())
        .setStartingOffsets(OffsetsInitializer.earliest())
        .setBounded(OffsetsInitializer.offsets(ends))
        .setProperty("max.poll.records", "10000")
        .setValueOnlyDeserializer(new Reads())
        .build();
    KafkaSink<String> sink = KafkaSink.<String>builder()
        .setBootstrapServers(job.bootstrap())
        .setDeliveryGuarantee(DeliveryGuarantee.AT_LEAST_ONCE)
        .setProperty("linger.ms", "100")
        .setProperty("batch.size", "262144")
        .setRecordSerializer(KafkaRecordSerializationSchema.<String>builder()
            .setTopic(job.alerts())
            .setValueSerializationSchema(new SimpleStringSchema())
            .build())
        .build();
    flink.fromSource(source, WatermarkStrategy.noWatermarks(), "events")
        .keyBy(read -> read.principal, Types.STRING)
        .process(new Judge(job.checks()))
        .sinkTo(sink);
    flink.execute("checks");
    System.exit(0);
  }

  /** Only reads, and only their four fields, cross the shuffle. */
  private static final class Reads extends AbstractDeserializationSchema<Read> {
    @Override
    public Read deserialize(byte[] line) {
      return Read.parse(line);
    }
  }

  private static final class Judge extends KeyedProcessFunction<String, Read, String> {
    private final Checks checks;
    private transient ValueState<byte[]> windows;
    private transient MapState<String, Integer> breaches;

    Judge(Checks checks) {
      this.checks = checks;
    }

    @Override
    public void open(OpenContext unused) {
      windows = getRuntimeContext().getState(new ValueStateDescriptor<>("windows", byte[].class));
      breaches = getRuntimeContext()
          .getMapState(new MapStateDescriptor<>("breaches", Types.STRING, Types.INT));
    }

    @Override
    public void processElement(Read read, Context unused, Collector<String> out) throws Exception {
      byte[] window = windows.value();
      if (window == null) window = new byte[Checks.WINDOW_BYTES];
      String alert = checks.count(read, window);
      windows.update(window);
      if (alert != null) out.collect(alert);
      String breach = checks.breach(read);
      if (breach == null) return;
      Integer before = breaches.get(breach);
      int count = before == null ? 1 : before + 1;
      breaches.put(breach, count);
      out.collect(Checks.nonMember(read, count));
    }
  }
}
