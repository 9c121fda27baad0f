# Example: a small app defined in app.files, on the base image.
kafka:
  bootstrap: kafka.kafka.svc:9092
persistence:
  enabled: false
app:
  files:
    greet.wiring.yaml: |
      hook: greet
      steps:
        greeting: {activity: greet, input: {name: req.name}}
      result: greeting
    activities/__init__.py: |
      from streamflow import activity


      @activity
      def greet(body: dict) -> dict:
          return {"text": f"Hello, {body['name']}"}
