package balancers

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/ingressclass"
)

// keepClass does not make its class the default, which would take classless Ingresses from other controllers for good.
func (c *controller) keepClass(ctx context.Context) (err error) {
	switch class := c.classes.Get("", ingressclass.Name); {
	case c.Ingresses && c.classes.Absent("", ingressclass.Name):
		_, err = c.classes.Create(ctx, &networkingv1.IngressClass{ObjectMeta: metav1.ObjectMeta{Name: ingressclass.Name}, Spec: networkingv1.IngressClassSpec{Controller: ingressclass.Controller}})
	case !c.Ingresses && class != nil && class.Spec.Controller == ingressclass.Controller:
		err = c.classes.Delete(ctx, class)
	}
	return err
}

func (r *round) considerIngresses(ctx context.Context) {
	classes := r.classes.List("")
	wanted := &claim{name: "the Ingresses"}
	for _, ingress := range r.ingresses.List("") {
		published := ingress.Status.LoadBalancer.Ingress
		owns, foreign := ingressclass.Owns(ingress, classes)
		owns = owns && r.Ingresses
		// An Ingress that has been moved to Skiff's class by name is taken from its last controller.
		if len(published) > 0 && !wrote(ingress) && (!owns || ingress.Spec.IngressClassName == nil) {
			continue
		}
		if foreign != "" {
			r.warn(r.ingressEvents, ingress, "ForeignAnnotation", "It is left to the controller that knows "+foreign+". To have Skiff serve it without that, set ingressClassName: "+ingressclass.Name)
		}
		if created := ingress.CreationTimestamp.Time; owns && (wanted.ports == nil || created.Before(wanted.created)) {
			wanted.ports, wanted.created = []port{tcp(ingressclass.PlainPort), tcp(ingressclass.TLSPort)}, created
		}
		wanted.holding = wanted.holding || owns && len(published) > 0 && wrote(ingress)
		r.writes = append(r.writes, func() (err error) {
			var status []networkingv1.IngressLoadBalancerIngress
			if owns && r.granted(wanted, r.ingressEvents, ingress) {
				for _, d := range r.doors {
					for _, address := range d.addresses.Strings() {
						status = append(status, networkingv1.IngressLoadBalancerIngress{IP: address, Ports: ingressclass.Ports()})
					}
				}
			}
			if differs(status, published) {
				_, err = r.ingresses.EditStatus(ctx, ingress, func(ingress *networkingv1.Ingress) { ingress.Status.LoadBalancer.Ingress = status })
			}
			return err
		})
	}
	r.claims = append(r.claims, wanted)
}
