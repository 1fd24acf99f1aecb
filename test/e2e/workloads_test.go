//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"skiff/test/harness"
)

const workloads = `
apiVersion: v1
kind: Service
metadata: {name: peers}
spec: {clusterIP: None, selector: {app: db}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  serviceName: peers
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: IMAGE}]}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: everywhere}
spec:
  selector: {matchLabels: {app: everywhere}}
  template: {metadata: {labels: {app: everywhere}}, spec: {containers: [{name: daemon, image: IMAGE}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: visit}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: OnFailure
      volumes: [{name: notes, emptyDir: {}}]
      containers:
      - name: visit
        image: IMAGE
        volumeMounts: [{name: notes, mountPath: /notes}]
        # Its first run fails.
        command: [sh, -c, 'mkdir /notes/ran && exit 1; until wget -qO- http://db-$JOB_COMPLETION_INDEX.peers:8080; do sleep 0.2; done']
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: set}
spec:
  selector: {matchLabels: {app: set}}
  template: {metadata: {labels: {app: set}}, spec: {containers: [{name: web, image: IMAGE}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: controller}
spec:
  template: {metadata: {labels: {app: controller}}, spec: {containers: [{name: web, image: IMAGE}]}}
`

func TestOtherWorkloads(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	c.Apply(strings.ReplaceAll(workloads, "IMAGE", harness.Image))
	c.Kubectl("wait", "--for=condition=Complete", "job/visit", "--timeout=80s")
	mustContain(t, c.Kubectl("logs", "-l", "job-name=visit"), "from db-0", "from db-1")
	mustContain(t, c.Kubectl("get", "pods", "-l", "job-name=visit", "-o", "jsonpath={..restartCount}"), "1 1")
	for _, app := range []string{"set", "controller"} {
		pod := c.AwaitReadyPods("app="+app, 1)[0].Name
		harness.Eventually(t, func() error {
			answer, err := harness.Run(c.KubectlCommand("get", "--raw", "/api/v1/namespaces/default/pods/"+pod+":8080/proxy/"))
			if err == nil {
				mustContain(t, answer, "from "+pod)
			}
			return err
		})
	}
	for _, name := range []string{"statefulset/db", "daemonset/everywhere"} {
		c.Kubectl("rollout", "restart", name)
		c.Kubectl("rollout", "status", name)
	}
	c.Kubectl("drain", "skiff-2", "--ignore-daemonsets")
	for _, pod := range c.AwaitReadyPods("app=db", 2) {
		if pod.Spec.NodeName != "skiff-1" {
			t.Errorf("%s is on the drained node", pod.Name)
		}
	}
	c.AwaitReadyPods("app=everywhere", 2)
}

const autoscaled = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: busy}
spec:
  selector: {matchLabels: {app: busy}}
  template:
    metadata: {labels: {app: busy}}
    spec:
      terminationGracePeriodSeconds: 1
      volumes: [{name: orders, hostPath: {path: FOLDER}}]
      containers:
      - name: busy
        image: IMAGE
        command: [sh, -c, 'until [ -e /orders/rest ]; do :; done; exec sleep 1000']
        volumeMounts: [{name: orders, mountPath: /orders}]
        resources: {requests: {cpu: 10m}, limits: {cpu: 100m}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: busy}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: busy}
  maxReplicas: 3
  behavior: {scaleDown: {stabilizationWindowSeconds: 0}}
`

func TestAutoscalerFollowsRealLoad(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 3)
	c.Apply(strings.NewReplacer("IMAGE", harness.Image, "FOLDER", c.Dir).Replace(autoscaled))
	c.AwaitReadyPods("app=busy", 3)
	mustContain(t, c.Kubectl("top", "pods"), "busy-", "Mi")
	mustContain(t, c.Kubectl("top", "nodes"), "skiff-1", "%")
	c.WriteFile("rest", "")
	c.AwaitReadyPods("app=busy", 1)
	mustContain(t, c.Kubectl("events", "--for", "hpa/busy"), "New size: 3; reason: cpu resource above target", "New size: 1")
}
